// Ties the page to the editor whose side panel shows it. Lines and columns count from 1.
//
// To the editor:    {ready: true} once the page listens, and {reveal: {file, line, column}} after a click on a box.
// From the editor:  {errors: text}, and {cursor: {file, line, column, item: {first, last}}}, where `item` has the lines
//                   of the list item round the cursor.
const editor = acquireVsCodeApi();
document.body.classList.add("editor");
zoom = Math.min(zoom, 1);
host.load = () => (editor.getState()?.title === document.title ? editor.getState() : { address: "", place: null });
host.save = (address, place) => editor.setState({ title: document.title, address, place });
host.picked = (fact) => fact.position && editor.postMessage({ reveal: fact.position });

// The last layer to start before the cursor on its line, or else the outermost layer of its list item.
function factAt({ file, line, column, item }) {
  const written = data.facts.filter(({ position }) => position?.file === file);
  const starts = written.map(({ position }) => position).sort((a, b) => a.column - b.column);
  const onLine = starts.filter((at) => at.line === line);
  const inItem = starts.filter((at) => item.first <= at.line && at.line <= item.last);
  const start = onLine.findLast((at) => at.column <= column) ?? onLine[0] ?? inItem[0];
  // Every pass and call of a layer has the same position, so the one that is selected stays.
  const peers = written.filter(({ position: at }) => at.line === start?.line && at.column === start.column);
  return peers.includes(selected) ? selected : peers.sort(inNetworkOrder)[0];
}

window.addEventListener("message", ({ data: message }) => {
  if ("errors" in message) byId("errors").textContent = message.errors;
  if (!message.cursor) return;
  const fact = factAt(message.cursor);
  if (fact) reveal(fact, "nearest");
  else select(null);
});
editor.postMessage({ ready: true });
