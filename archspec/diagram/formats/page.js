"use strict";

// Points and sizes are [x, y] pairs, so that one piece of code serves both directions.
const data = JSON.parse(document.getElementById("data").textContent);
const ACROSS = data.across ? 1 : 0;
const NEAR = 0.05;
const MOST_RESULTS = 60;
const byId = (id) => document.getElementById(id);
const pair = (make) => [make(0), make(1)];
const diagram = byId("diagram");

let zoom = 4 / 3;
let selected = null; // A box that opens, or a node's id.

function* allBoxes(level = data.top, outer = []) {
  for (const box of level.boxes) {
    yield [box, outer];
    if (box.inside) yield* allBoxes(box.inside, [...outer, box]);
  }
}

// Opening a box pulls the level apart along the two lines through the box's centre. That keeps everything in order,
// so no box comes to overlap another and the wires stay straight.
function arrange(level) {
  const seams = [new Map(), new Map()];
  const boxes = level.boxes.map((box) => {
    const centre = pair((axis) => box.corner[axis] + box.size[axis] / 2);
    if (!box.open) return { box, centre, size: box.size, anchor: pair((axis) => box.size[axis] / 2) };
    const inner = arrange(box.inside);
    const width = Math.max(inner.size[0] + (data.across ? 0 : 2 * data.padding), box.title[1], box.size[0]);
    const size = [width, data.header + inner.size[1] + (data.across ? data.padding : 0)];
    const origin = [(width - inner.size[0]) / 2, data.header];
    const anchor = pair((axis) => (axis === ACROSS ? origin[axis] + inner.axis : size[axis] / 2));
    for (const axis of [0, 1]) {
      const at = [...seams[axis].keys()].find((other) => Math.abs(other - centre[axis]) < NEAR) ?? centre[axis];
      const [before, after] = seams[axis].get(at) ?? [0, 0];
      const half = box.size[axis] / 2;
      seams[axis].set(at, [Math.max(before, anchor[axis] - half), Math.max(after, size[axis] - anchor[axis] - half)]);
    }
    return { box, centre, size, anchor, inner, origin };
  });
  const stretch = (axis, value) => {
    let shift = 0;
    for (const [at, [before, after]] of seams[axis]) {
      if (value > at - NEAR) shift += value > at + NEAR ? before + after : before;
    }
    return value + shift;
  };
  for (const placed of boxes) {
    placed.corner = pair((axis) => stretch(axis, placed.centre[axis]) - placed.anchor[axis]);
  }
  const size = pair((axis) => stretch(axis, level.size[axis]));
  return { level, boxes, stretch, size, axis: stretch(ACROSS, level.axis) };
}

function add(parent, name, attributes = {}, markup = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (markup) element.innerHTML = markup;
  return parent.appendChild(element);
}

const moved = ([x, y]) => ({ transform: `translate(${x} ${y})` });

// Where a point on a box's border goes: it stays on that border.
function follow(layout, index, point) {
  const { box, corner, size } = layout.boxes[index];
  return pair((axis) => {
    const offset = point[axis] - box.corner[axis];
    if (box.form === "port") return layout.stretch(axis, point[axis]);
    if (Math.abs(offset) < NEAR) return corner[axis];
    return Math.abs(offset - box.size[axis]) < NEAR ? corner[axis] + size[axis] : layout.stretch(axis, point[axis]);
  });
}

function towards(start, end, distance) {
  const share = Math.min(0.5, distance / (Math.hypot(end[0] - start[0], end[1] - start[1]) || 1));
  return pair((axis) => start[axis] + (end[axis] - start[axis]) * share);
}

function paintWire(parent, layout, [source, target, style, route]) {
  const points = route.map((point) => pair((axis) => layout.stretch(axis, point[axis])));
  const last = points.length - 1;
  [points[0], points[last]] = [follow(layout, source, route[0]), follow(layout, target, route[last])];
  const end = layout.boxes[target];
  const offset = points[last][ACROSS] - end.corner[ACROSS];
  if (end.box.form === "join" && (offset < -NEAR || offset > end.size[ACROSS] + NEAR)) {
    // The branches have moved apart, beyond the ends of their concat, so this one turns in from the side.
    points[last][1 - ACROSS] += end.size[1 - ACROSS] / 2;
    const side = end.corner[ACROSS] + (offset > 0 ? end.size[ACROSS] : 0);
    points.push(pair((axis) => (axis === ACROSS ? side : points[last][axis])));
  }
  const corners = points.slice(1, -1).map((corner, index) => {
    return `L${towards(corner, points[index], 5)}Q${corner} ${towards(corner, points[index + 2], 5)}`;
  });
  const arc = `L${points[1]}C${points.slice(2).join(" ")}`;
  const steps = style === "arc" ? arc : `${corners.join("")}L${points.at(-1)}`;
  add(parent, "path", { class: `wire ${style}`, d: `M${points[0]}${steps}` });
  if (style === "shared" || (end.box.form === "port" && layout.level !== data.top)) return;
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const angle = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${angle})`;
  add(parent, "path", { class: `tip ${style}`, d: "M0 0L-6 2.6V-2.6", transform });
}

function paintBox(parent, { box, corner, size, inner, origin, anchor }) {
  const group = add(parent, "g", moved(corner));
  const button = { role: "button", tabindex: 0, "data-path": (box.facts ?? data.layers[box.node]).path };
  if (box.inside) button["aria-expanded"] = Boolean(inner);
  if (inner) {
    add(group, "rect", { class: "frame", width: size[0], height: size[1], rx: 6 });
    if (data.across) {
      add(group, "path", { class: "wire", d: `M0 ${anchor[1]}h${origin[0]}m${inner.size[0]} 0H${size[0]}` });
    }
    paint(add(group, "g", moved(origin)), inner);
    const handle = `<rect class="handle" width="${size[0]}" height="${data.header}" rx="6"/>`;
    box.element = add(group, "g", button, handle + box.title[0]);
  } else {
    box.element = add(group, "g", button, box.markup);
  }
  const activate = (event) => {
    if (box.inside) change(box, () => (box.open = !box.open));
    select(box.inside ? box : Number(event.target.closest("[data-node]")?.dataset.node ?? box.node));
    box.element.focus({ preventScroll: true });
  };
  box.element.addEventListener("click", activate);
  box.element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    activate(event);
  });
}

function paint(parent, layout) {
  for (const wire of layout.level.wires) paintWire(parent, layout, wire);
  for (const placed of layout.boxes) if (placed.box.form !== "port") paintBox(parent, placed);
  for (const [index, markup] of layout.level.labels) {
    const { box, centre } = layout.boxes[index];
    const exit = pair((axis) => (axis === ACROSS ? centre[axis] : box.corner[axis] + box.size[axis]));
    const now = follow(layout, index, exit);
    add(parent, "g", moved(pair((axis) => now[axis] - exit[axis])), markup);
  }
}

function redraw() {
  const layout = arrange(data.top);
  diagram.replaceChildren();
  diagram.setAttribute("viewBox", `0 0 ${layout.size.join(" ")}`);
  diagram.setAttribute("width", layout.size[0] * zoom);
  diagram.setAttribute("height", layout.size[1] * zoom);
  paint(diagram, layout);
  highlight();
}

// Redraw after `action`, with the box that was clicked still under the pointer.
function change(box, action) {
  const before = box.element.getBoundingClientRect();
  action();
  redraw();
  const after = box.element.getBoundingClientRect();
  const sideways = data.across ? after.left - before.left : (after.left + after.right - before.left - before.right) / 2;
  byId("view").scrollBy(sideways, after.top - before.top);
}

// The box that is or shows `target`, and the boxes round it.
function find(target) {
  const shows = (box) => box.node !== undefined && box.nodes[0] <= target && target < box.nodes[1];
  const found = [...allBoxes()].filter(([box]) => box === target || shows(box));
  return found.find(([box]) => box.form !== "terminal") ?? found[0];
}

function highlight() {
  diagram.querySelector(".selected")?.classList.remove("selected");
  const element = selected === null ? null : find(selected)[0].element;
  const chip = typeof selected === "number" ? element?.querySelector(`[data-node="${selected}"]`) : null;
  (chip ?? element)?.classList.add("selected");
}

const html = (name, textContent) => Object.assign(document.createElement(name), { textContent });

// A long path breaks after a dot.
function showPath(name, path) {
  const element = html(name, "");
  element.append(...path.split(/(?<=\.)/).flatMap((part) => [part, html("wbr", "")]));
  return element;
}

function select(target) {
  selected = target;
  const facts = target.facts ?? data.layers[target];
  const list = html("dl", "");
  for (const [name, value] of facts.rows) list.append(html("dt", name), html("dd", value));
  const source = facts.lines.flatMap(([place, text], index) => {
    return [html("p", index ? `called from ${place}` : place), html("pre", text)];
  });
  byId("details").replaceChildren(showPath("h2", facts.path), list, ...source);
  highlight();
}

function reveal(target) {
  const [box, outer] = find(target);
  for (const each of outer) each.open = true;
  redraw();
  select(target);
  box.element.scrollIntoView({ block: "center", inline: "center" });
}

// Blocks before their layers, and all in execution order.
const paths = [];
for (const [box] of allBoxes()) {
  if (box.inside && box.facts.path) paths.push([box.facts.path, box]);
  const [start, stop] = box.nodes;
  if (box.node === undefined || (box.form === "terminal" && data.layers[start].lines.length)) continue;
  for (let id = start; id < stop; id++) paths.push([data.layers[id].path, id]);
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const words = query.split(/\s+/);
  const rank = (path) => (path === query ? 0 : path.startsWith(`${query}.`) ? 1 : 2);
  const matches = paths.filter(([path]) => query && words.every((word) => path.toLowerCase().includes(word)));
  matches.sort(([first], [second]) => rank(first.toLowerCase()) - rank(second.toLowerCase()));
  const buttons = matches.slice(0, MOST_RESULTS).map(([path, target]) => {
    return Object.assign(showPath("button", path), { onclick: () => reveal(target) });
  });
  const more = matches.length > MOST_RESULTS ? `${matches.length - MOST_RESULTS} more` : "";
  byId("results").replaceChildren(...buttons, html("p", query && !matches.length ? "No path matches." : more));
}

function openAll(isOpen) {
  for (const [box] of allBoxes()) box.open = Boolean(box.inside) && isOpen(box);
  redraw();
}

function zoomBy(factor) {
  const view = byId("view");
  const middle = [view.scrollLeft + view.clientWidth / 2, view.scrollTop + view.clientHeight / 2];
  zoom *= factor;
  redraw();
  view.scrollBy(middle[0] * (factor - 1), middle[1] * (factor - 1));
}

byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter") byId("results").querySelector("button")?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
byId("open-all").addEventListener("click", () => openAll(() => true));
byId("close-all").addEventListener("click", () => openAll(() => false));
byId("zoom-in").addEventListener("click", () => zoomBy(1.25));
byId("zoom-out").addEventListener("click", () => zoomBy(0.8));
openAll((box) => box.form === "frame");
