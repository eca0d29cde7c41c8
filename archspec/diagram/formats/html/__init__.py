"""The interactive page: a graph goes in, and one HTML file that works offline comes out.

`page.py` lays out every level of the network, closed, and `facts.py` adds what the side pane says. In the browser,
`diagram.js` makes room for what opens and paints it, `search.js` ranks matches, and `page.js` handles the rest.
`live.py` and `live.js` make the page follow `draw --watch`, and `editor.js` ties it to an editor's cursor.
"""
