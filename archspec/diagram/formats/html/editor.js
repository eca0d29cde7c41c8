// Ties the page to the editor whose side panel shows it. Lines and columns count from 1.
//
// To the editor:    {ready: true} once the page listens, and {reveal: {file, line, column}} after a click on a box.
// From the editor:  {errors: text}, and {cursor: {file, lines, column}}, where `lines` are the cursor's line and then
//                   those above it that it is indented under.
const editor = acquireVsCodeApi();
document.body.classList.add("editor");
host.load = () => (editor.getState()?.title === document.title ? editor.getState() : { address: "", place: null });
host.save = (address, place) => editor.setState({ title: document.title, address, place });
host.picked = (fact) => fact.position && editor.postMessage({ reveal: fact.position });

// The layer on the nearest of the lines that has any. Of several on that line, it is the last to start before the cursor.
function factAt({ file, lines, column }) {
  const written = data.facts.filter(({ position }) => position?.file === file);
  const line = lines.find((each) => written.some(({ position }) => position.line === each));
  const onLine = written.filter(({ position }) => position.line === line);
  const columns = onLine.map(({ position }) => position.column).sort((a, b) => a - b);
  const start = columns.findLast((each) => line === lines[0] && each <= column) ?? columns[0];
  // Every pass and call of a layer has the same position, so the one that is selected stays.
  const peers = onLine.filter(({ position }) => position.column === start).sort(inNetworkOrder);
  return peers.includes(selected) ? selected : peers[0];
}

window.addEventListener("message", ({ data: message }) => {
  if ("errors" in message) byId("errors").textContent = message.errors;
  if (!message.cursor) return;
  const fact = factAt(message.cursor);
  if (fact) reveal(fact, "nearest");
  else select(null);
});
editor.postMessage({ ready: true });
