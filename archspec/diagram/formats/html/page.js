// Opening, selecting and stepping through matches, and keeping all that in the address.
const byId = (id) => document.getElementById(id);
const html = (name, textContent = "") => Object.assign(document.createElement(name), { textContent });
const [diagram, view] = [byId("diagram"), byId("view")];
const introduction = [...byId("details").children];
const factsByKey = new Map(data.facts.map((fact) => [fact.key, fact]));

const [FULL_ZOOM, LEAST_FIT, MARGINS] = [4 / 3, 0.8, 48];
let zoom = Math.min(FULL_ZOOM * data.scale, Math.max(LEAST_FIT, (view.clientWidth - MARGINS) / data.top.size[0]));
let selected = null; // One of data.facts.
let isWireSelected = false; // What is selected is then the wire of that fact's result, and not its box.
let matches = [];
let matchIndex = -1;

// An editor's panel has no address, so it replaces this.
const host = {
  load: () => ({ address: location.hash.slice(1), place: history.state }),
  save: (address, place) => history.replaceState(place, "", `#${address}`),
  picked: (fact) => {},
};

function* allBoxes(level = data.top, goesInto = () => true) {
  for (const box of level.boxes) {
    yield box;
    if (box.inside && goesInto(box)) yield* allBoxes(box.inside, goesInto);
  }
}

const openable = [...allBoxes()].filter((box) => box.inside);
const visibleBoxes = () => [...allBoxes(data.top, (box) => box.open)].filter((box) => !isEnd(box));
const keyOf = (box) => data.facts[box.fact].key;
const holds = ([start, stop], [first, last]) => start <= first && last <= stop;

// The boxes that show a layer or block, each with the boxes round it.
function* boxesOf(fact, level = data.top, outer = []) {
  const [start, stop] = fact.nodes;
  const isInput = fact.rows.Op === "input";
  for (const box of level.boxes) {
    if ((isEnd(box) && !isInput) || box.nodes[1] <= start || stop <= box.nodes[0]) continue;
    const isInner = box.inside?.boxes.some((inner) => inner.inside && data.facts[inner.fact] === fact);
    if (box.inside && (isInner || !holds(fact.nodes, box.nodes))) yield* boxesOf(fact, box.inside, [...outer, box]);
    else yield { box, outer };
  }
}

// The same, but a box that is hidden gives way to the closed one round it.
const visibleBoxesOf = (fact) => [...boxesOf(fact)].map(({ box, outer }) => outer.find((each) => !each.open) ?? box);

function openWayTo(fact) {
  for (const { outer } of boxesOf(fact)) for (const box of outer) box.open = true;
}

function redraw() {
  const layout = arrange(data.top);
  diagram.replaceChildren();
  diagram.setAttribute("viewBox", `0 0 ${layout.size.join(" ")}`);
  diagram.setAttribute("width", layout.size[0] * zoom);
  diagram.setAttribute("height", layout.size[1] * zoom);
  paintBackdrop(diagram, layout);
  paintContents(diagram, layout);
  markSelected();
  followScroll();
}

function followScroll() {
  keepLaneTitlesRightOf(view.getBoundingClientRect().left + 8);
}

function markSelected() {
  for (const element of diagram.querySelectorAll(".selected")) element.classList.remove("selected");
  for (const box of selected && !isWireSelected ? visibleBoxesOf(selected) : []) {
    const isChip = !box.inside && !holds(selected.nodes, box.nodes) && selected.nodes[1] - selected.nodes[0] === 1;
    const chip = isChip ? box.element.querySelector(`[data-node="${selected.nodes[0]}"]`) : null;
    (chip ?? box.element)?.classList.add("selected");
  }
  lightWires();
}

// A tensor's wires are lit wherever they run, while the pointer is on one of them or it is selected.
function lightWires(hovered) {
  for (const wire of diagram.querySelectorAll(".lit")) wire.classList.remove("lit");
  for (const tensor of [hovered, isWireSelected ? selected.nodes[0] : undefined]) {
    for (const wire of diagram.querySelectorAll(`[data-tensor="${tensor}"]`)) wire.classList.add("lit");
  }
}

function activate(event) {
  const box = event.target.closest("[role=button]")?.box;
  const tensor = event.target.closest("[data-tensor]")?.dataset.tensor;
  if (box) activateBox(box, event.target.closest("[data-node]")?.dataset.node);
  else select(data.facts[data.layers[tensor]] ?? null, true);
}

// A box that opens or closes stays under the pointer.
function activateBox(box, chip) {
  if (box.inside) {
    const before = box.element.getBoundingClientRect();
    box.open = !box.open;
    redraw();
    const after = box.element.getBoundingClientRect();
    const [left, right] = [after.left - before.left, after.right - before.right];
    view.scrollBy(box.inside.heading === "right" ? left : (left + right) / 2, after.top - before.top);
  }
  select(data.facts[chip && !box.inside ? data.layers[chip] : box.fact]);
  box.element.focus({ preventScroll: true });
  host.picked(selected);
}

// A long path may break after a dot.
function showPath(name, path) {
  const element = html(name);
  element.append(...path.split(/(?<=\.)/).flatMap((part) => [part, html("wbr")]));
  return element;
}

function link(words, note, action) {
  const button = Object.assign(showPath("button", words), { className: "link", onclick: () => action(button) });
  button.append(" ", html("small", note));
  return button;
}

function makeCurrent(button) {
  document.querySelector(".link[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  button.scrollIntoView({ block: "nearest" });
}

function detailsOf(fact) {
  const list = html("dl");
  for (const [name, value] of Object.entries(fact.rows)) list.append(html("dt", name), html("dd", value));
  const lines = fact.lines.flatMap(([place, text], index) => {
    return [html("p", index ? `called from ${place}` : place), html("pre", text)];
  });
  return [showPath("h2", isWireSelected ? `Output of ${fact.path}` : fact.path), list, ...lines];
}

function select(fact, asWire = false) {
  selected = fact;
  isWireSelected = Boolean(fact) && asWire;
  byId("details").replaceChildren(...(fact ? detailsOf(fact) : introduction));
  byId("details").scrollTop = 0;
  markSelected();
  remember();
}

// Opens the way to a layer or block, selects it, and scrolls to it. Returns its box.
function reveal(fact, scroll = "center") {
  openWayTo(fact);
  redraw();
  select(fact);
  const [box] = visibleBoxesOf(fact);
  box?.element.scrollIntoView({ block: scroll, inline: scroll });
  return box;
}

function search() {
  const text = byId("search").value;
  matches = findFacts(text);
  matchIndex = -1;
  const links = document.createDocumentFragment();
  matches.forEach((fact, index) => links.append(link(fact.path, fact.title, () => showMatch(index)?.element.focus())));
  if (text.trim() && !matches.length) links.append(html("p", "Nothing matches."));
  byId("results").replaceChildren(links);
  byId("stepper").hidden = !matches.length;
  byId("count").textContent = matches.length === 1 ? "1 match" : `${matches.length} matches`;
}

function showMatch(index) {
  matchIndex = index;
  byId("count").textContent = `${index + 1} of ${matches.length}`;
  makeCurrent(byId("results").children[index]);
  return reveal(matches[index]);
}

function stepThroughMatches(step) {
  const from = matchIndex < 0 && step < 0 ? 0 : matchIndex;
  if (matches.length) showMatch((from + step + matches.length) % matches.length);
}

// A change that was made in several places unfolds into those.
function changeRow({ text, where, places }) {
  const facts = places.map((index) => data.facts[index]);
  const show = (fact) => (button) => {
    makeCurrent(button);
    reveal(fact);
  };
  if (facts.length === 1) return link(text, where, show(facts[0]));
  const [row, summary] = [html("details"), html("summary", `${text} `)];
  summary.append(html("small", `${where}, ${facts.length} times`));
  row.append(summary, ...facts.map((fact) => link(fact.path, "", show(fact))));
  row.addEventListener("toggle", () => row.open && row.querySelector("button").click());
  return row;
}

// The address names the boxes that are not as the page starts, and what is selected. `*` stands for all.
const startsOpen = (box) => box.kind === "frame";

function remember() {
  const visible = visibleBoxes();
  const keys = (isOpen) => {
    const changed = visible.filter((box) => box.inside && box.open === isOpen && startsOpen(box) !== isOpen);
    return changed.length && openable.every((box) => box.open === isOpen) ? "*" : changed.map(keyOf).join();
  };
  const state = { open: keys(true), closed: keys(false), [isWireSelected ? "wire" : "select"]: selected?.key };
  const address = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  // An edit may regroup the boxes. What was in view is then opened again, whatever holds it now.
  const shown = visible.filter((box) => !data.top.boxes.includes(box)).map(keyOf);
  host.save(`${address}`.replaceAll("%2C", ","), { zoom, left: view.scrollLeft, top: view.scrollTop, shown });
}

function restore() {
  const { address, place } = host.load();
  const state = new URLSearchParams(address);
  const [open, closed] = ["open", "closed"].map((name) => new Set(state.get(name)?.split(",")));
  const names = (keys, box) => keys.has("*") || keys.has(keyOf(box));
  for (const box of openable) box.open = names(open, box) || (startsOpen(box) && !names(closed, box));
  const wanted = [...open, ...(place?.shown ?? [])].map((key) => factsByKey.get(key));
  wanted.filter(Boolean).forEach(openWayTo);
  zoom = place?.zoom ?? zoom;
  redraw();

  const fact = factsByKey.get(state.get("select") ?? state.get("wire")) ?? null;
  if (fact && !place && state.has("select")) return reveal(fact)?.element.focus({ preventScroll: true });
  view.scrollTo(place?.left ?? 0, place?.top ?? 0);
  select(fact, state.has("wire"));
}

function openAll(isOpen) {
  for (const box of openable) box.open = isOpen;
  redraw();
  // A link to a hidden layer would open the way to it, so closing ends its selection.
  const isHidden = selected && [...boxesOf(selected)].some(({ outer }) => outer.some((box) => !box.open));
  select(isHidden ? null : selected, isWireSelected);
}

function zoomBy(factor) {
  const middle = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  zoom *= factor;
  redraw();
  view.scrollBy(middle[0] * (factor - 1), middle[1] * (factor - 1));
  remember();
}

diagram.addEventListener("click", activate);
diagram.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  activate(event);
});
diagram.addEventListener("mouseover", (event) => lightWires(event.target.closest("[data-tensor]")?.dataset.tensor));
diagram.addEventListener("mouseleave", () => lightWires());
byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Escape" && selected) {
    event.preventDefault();
    visibleBoxesOf(selected)[0]?.element.focus();
  }
  const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  stepThroughMatches(step);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").select();
});
byId("previous").addEventListener("click", () => stepThroughMatches(-1));
byId("next").addEventListener("click", () => stepThroughMatches(1));
byId("open-all").addEventListener("click", () => openAll(true));
byId("close-all").addEventListener("click", () => openAll(false));
byId("zoom-in").addEventListener("click", () => zoomBy(1.25));
byId("zoom-out").addEventListener("click", () => zoomBy(0.8));
view.addEventListener("scroll", followScroll);
view.addEventListener("scrollend", remember);
window.addEventListener("hashchange", restore);
byId("changes").append(...data.changes.map(changeRow));
byId("changes").hidden = !data.changes.length;
