"""From YAML files to one checked `Spec`, in which nothing is evaluated yet.

1. `sources` finds and decodes a file, and `reader` makes a tree of located text of it. `typos` explains bad YAML.
2. `inheritance` follows `extends`. `document` and `parser` turn each tree into the classes of `syntax`, by the tables
   in `keywords`; `expressions` and `paths` parse the values.
3. `merging` merges the files and applies their `edits`. `loader` drives these steps, and adds the user's overrides.
4. `symbols` resolves each name to its declaration. `checks` and `effects` read that table for mistakes.

`standard` holds the standard blocks, `subnetworks` does all this again for a `network` layer, and `writer` turns a
`Spec` back into text. Mistakes are gathered in a `report`, and `limits` bounds the work.
"""
