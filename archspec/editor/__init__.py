"""The language server: an editor's texts go in, and diagnostics, hints, hovers and completions come out.

`server` speaks the protocol, and checks each changed document in a thread that the next change cancels. The result is
a `snapshot`, made from the text as `repairs` completes it if it is half typed. `cursor` tells what part of the language
stands at a place. From those two, `problems`, `hints`, `hover`, `completion`, `definition` and `outline` each answer
one kind of request, and `text` converts their places to the editor's lines and columns.
"""
