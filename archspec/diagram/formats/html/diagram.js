"use strict";

// Making room for opened boxes, and painting. Points and sizes are [x, y] pairs, so one piece of code serves both axes.
const data = JSON.parse(document.getElementById("data").textContent);
const NEAR = 0.05;
const PORTS = 16.5; // What is this near to a box's centre line belongs to one of its ports, and moves with it.
const PITCH = 5; // Between the rings in a frame's margin, on which wires reach its contents.
const [TOP, RIGHT, BOTTOM, LEFT] = [0, 1, 2, 3];
const [CLOCKWISE, ANTICLOCKWISE] = [1, 3]; // What is added to a side to get the next one.
const ENTRY_SIDES = { down: TOP, up: BOTTOM, right: LEFT };

const pair = (make) => [make(0), make(1)];
const moved = ([x, y]) => ({ transform: `translate(${x} ${y})` });
const distance = (from, to) => Math.hypot(to[0] - from[0], to[1] - from[1]);
const opposite = (side) => (side + 2) % 4;
const axisOf = (side) => (side === LEFT || side === RIGHT ? 0 : 1); // The axis along which a wire crosses that side.
const isEnd = (box) => box.kind === "port" || box.kind === "terminal";

// The side of its box at which a wire ends, from the wire's last point and the one before.
function sideAt(end, before) {
  if (Math.abs(end[0] - before[0]) > Math.abs(end[1] - before[1])) return before[0] < end[0] ? LEFT : RIGHT;
  return before[1] < end[1] ? TOP : BOTTOM;
}

// Opening a box pulls its level apart along two seams, the lines through the box's centre. That keeps everything in
// order, so no box comes to overlap another and the wires stay straight.
function arrange(level) {
  const seams = [new Map(), new Map()];
  const boxes = level.boxes.map((box, index) => {
    const centre = pair((axis) => box.corner[axis] + box.size[axis] / 2);
    if (!box.open) return { box, centre, size: box.size, anchor: pair((axis) => box.size[axis] / 2) };
    const frame = arrangeFrame(level, index);
    for (const axis of [0, 1]) {
      const half = box.size[axis] / 2;
      widenSeam(seams[axis], centre[axis], frame.anchor[axis] - half, frame.size[axis] - frame.anchor[axis] - half);
    }
    return { box, centre, ...frame };
  });

  function stretch(axis, value, slack = level.lanes ? PORTS : NEAR) {
    let shift = 0;
    for (const [at, [before, after]] of seams[axis]) {
      if (value > at + slack) shift += before + after;
      else if (value > at - slack) shift += before;
    }
    return value + shift;
  }

  for (const placed of boxes) {
    placed.corner = pair((axis) => stretch(axis, placed.centre[axis]) - placed.anchor[axis]);
    if (placed.box.tall) reachAllLanes(placed, stretch);
  }
  const size = pair((axis) => stretch(axis, level.size[axis], NEAR));
  const sideways = level.heading === "right" ? 1 : 0;
  return { level, boxes, stretch, size, sideways, axis: stretch(sideways, level.axis) };
}

function widenSeam(seams, centre, before, after) {
  const at = [...seams.keys()].find((other) => Math.abs(other - centre) < NEAR) ?? centre;
  const [oldBefore, oldAfter] = seams.get(at) ?? [0, 0];
  seams.set(at, [Math.max(oldBefore, before), Math.max(oldAfter, after)]);
}

function reachAllLanes(placed, stretch) {
  const { box, corner, size } = placed;
  const top = Math.min(corner[1], stretch(1, box.corner[1] + PORTS) - PORTS);
  const bottom = Math.max(corner[1] + size[1], stretch(1, box.corner[1] + box.size[1] - PORTS) + PORTS);
  if (placed.origin) placed.origin[1] += corner[1] - top;
  placed.corner = [corner[0], top];
  placed.size = [size[0], bottom - top];
}

// An opened box: its size, where its contents start, and its anchor, which is the point that the seams run through.
function arrangeFrame(level, index) {
  const box = level.boxes[index];
  const inner = arrange(box.inside);
  const hasPorts = box.inside.boxes[0].kind === "port";
  // Each tensor that passes the frame has a ring. The arrowhead of one that ends at a named terminal needs more room.
  const tensors = box.inside.boxes.filter(isEnd).map((end) => end.nodes[0]);
  const rings = new Map(tensors.map((tensor, number) => [tensor, (number + (hasPorts ? 1 : 2)) * PITCH]));
  const outermost = Math.max(...rings.values());
  const turningSide = level.lanes ? sideWhereWiresTurn(level, index) : undefined;

  const margins = Array(4).fill(outermost + PITCH);
  margins[TOP] += data.header - PITCH;
  if (turningSide !== undefined) margins[turningSide] += PORTS;
  const before = [margins[LEFT], margins[TOP]];
  const needed = [inner.size[0] + margins[LEFT] + margins[RIGHT], inner.size[1] + margins[TOP] + margins[BOTTOM]];
  const size = [Math.max(needed[0], box.title.width, box.size[0]), Math.max(needed[1], box.size[1])];
  const origin = pair((axis) => before[axis] + (size[axis] - needed[axis]) / 2);

  const anchor = pair((axis) => size[axis] / 2);
  if (hasPorts) anchor[inner.sideways] = origin[inner.sideways] + inner.axis;
  if (turningSide !== undefined) anchor[axisOf(turningSide)] = ringOf({ inner, origin }, outermost)[turningSide];
  return { inner, size, origin, anchor, rings };
}

// A wire that leaves across the flow of a box's contents does so where they end, and one that enters across it, where
// they start. Otherwise it would have to run back along them.
function sideWhereWiresTurn(level, index) {
  const entrySide = ENTRY_SIDES[level.boxes[index].inside.heading];
  const isAcross = (end, before) => axisOf(sideAt(end, before)) !== axisOf(entrySide);
  const leavesAcross = ({ source, points }) => source === index && isAcross(points[0], points[1]);
  const entersAcross = ({ target, points }) => target === index && isAcross(points.at(-1), points.at(-2));
  if (level.wires.some(leavesAcross)) return opposite(entrySide);
  return level.wires.some(entersAcross) ? entrySide : undefined;
}

// The top, right, bottom and left of the ring at some gap round a frame's contents, from the frame's corner.
function ringOf({ inner, origin }, gap) {
  return [origin[1] - gap, origin[0] + inner.size[0] + gap, origin[1] + inner.size[1] + gap, origin[0] - gap];
}

// Where a point on a box's border goes when boxes open: it stays on that border.
function follow(layout, index, point) {
  const { box, corner, size } = layout.boxes[index];
  return pair((axis) => {
    const offset = point[axis] - box.corner[axis];
    if (box.kind !== "port" && Math.abs(offset) < NEAR) return corner[axis];
    if (box.kind !== "port" && Math.abs(offset - box.size[axis]) < NEAR) return corner[axis] + size[axis];
    return layout.stretch(axis, point[axis]);
  });
}

function wirePoints(layout, wire) {
  const { sideways } = layout;
  const points = wire.points.map((point) => pair((axis) => layout.stretch(axis, point[axis])));
  const last = points.length - 1;
  points[0] = follow(layout, wire.source, wire.points[0]);
  points[last] = follow(layout, wire.target, wire.points[last]);
  const end = layout.boxes[wire.target];
  const offset = points[last][sideways] - end.corner[sideways];
  if (end.box.kind !== "port" && (offset < -NEAR || offset > end.size[sideways] + NEAR)) {
    // The branches have moved apart, beyond the ends of their join, so this one turns in from the side.
    points[last][1 - sideways] = end.corner[1 - sideways] + end.size[1 - sideways] / 2;
    const side = end.corner[sideways] + (offset > 0 ? end.size[sideways] : 0);
    points.push(pair((axis) => (axis === sideways ? side : points[last][axis])));
  }
  return points;
}

// The way from a wire's end on a frame's border, round its ring, to the end of the same tensor inside the frame.
function connector(frame, tensor, border, outerSide, isEntry) {
  const { inner, origin } = frame;
  const end = inner.boxes.find(({ box }) => isEnd(box) && box.nodes[0] === tensor);
  const entrySide = ENTRY_SIDES[inner.level.heading];
  const innerSide = clearSide(inner, end, isEntry ? entrySide : opposite(entrySide));
  const target = pair((axis) => origin[axis] + middleOfSide(end, innerSide)[axis]);
  const ring = ringOf(frame, frame.rings.get(tensor));
  const onRing = (point, side) => pair((axis) => (axis === axisOf(side) ? ring[side] : point[axis]));

  const ways = [CLOCKWISE, ANTICLOCKWISE].map((turn) => {
    const way = [border, onRing(border, outerSide)];
    for (let side = outerSide; side !== innerSide; ) {
      side = (side + turn) % 4;
      way.push(onRing(way.at(-1), side));
    }
    return [...way, onRing(target, innerSide), target];
  });
  const length = (way) => way.slice(1).reduce((sum, point, index) => sum + distance(way[index], point), 0);
  const points = withoutRepeats(length(ways[0]) <= length(ways[1]) ? ways[0] : ways[1]);
  return { points: isEntry ? points : points.reverse(), hasTip: isEntry && end.box.kind === "terminal" };
}

function middleOfSide({ corner, size }, side) {
  const share = side === TOP || side === LEFT ? 0 : 1;
  return pair((axis) => corner[axis] + size[axis] * (axis === axisOf(side) ? share : 0.5));
}

// The usual side of an end, unless another box stands between it and the frame and a neighbouring side is free.
function clearSide(layout, end, usual) {
  const isClear = (side) => {
    const [along, start] = [axisOf(side), middleOfSide(end, side)];
    const across = 1 - along;
    const isBefore = ({ corner }) => corner[along] < start[along];
    const isBeyond = (other) => (side === TOP || side === LEFT ? isBefore(other) : !isBefore(other));
    const isInLine = ({ corner, size }) =>
      corner[across] < start[across] && start[across] < corner[across] + size[across];
    return !layout.boxes.some((other) => other !== end && isInLine(other) && isBeyond(other));
  };
  return [usual, (usual + CLOCKWISE) % 4, (usual + ANTICLOCKWISE) % 4].find(isClear) ?? usual;
}

function withoutRepeats(points) {
  return points.filter((point, index) => index === 0 || distance(points[index - 1], point) > NEAR);
}

function add(parent, name, attributes = {}, markup = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (markup) element.innerHTML = markup;
  return parent.appendChild(element);
}

function roundedPath(points) {
  const towards = (start, end) => {
    const share = Math.min(0.5, 5 / (distance(start, end) || 1));
    return pair((axis) => start[axis] + (end[axis] - start[axis]) * share);
  };
  const corners = points.slice(1, -1).map((corner, index) => {
    return `L${towards(corner, points[index])}Q${corner} ${towards(corner, points[index + 2])}`;
  });
  return `M${points[0]}${corners.join("")}L${points.at(-1)}`;
}

function paintWire(parent, wire, points, hasTip, isArc = false) {
  const d = isArc ? `M${points[0]}L${points[1]}C${points.slice(2).join(" ")}` : roundedPath(points);
  const classes = wire.quiet ? `${wire.style} quiet` : wire.style;
  const group = add(parent, "g", wire.style === "shared" ? {} : { "data-tensor": wire.tensor });
  add(group, "path", { class: "grip", d });
  add(group, "path", { class: `wire ${classes}`, d });
  if (!hasTip) return;
  const [[fromX, fromY], [x, y]] = points.slice(-2);
  const angle = (Math.atan2(y - fromY, x - fromX) * 180) / Math.PI;
  const transform = `translate(${x} ${y}) rotate(${angle})`;
  add(group, "path", { class: `tip ${classes}`, d: "M0 0L-6 2.6V-2.6", transform });
}

// Paints a level's wires, and notes on each opened box how they go on inside it.
function paintWires(parent, layout) {
  for (const placed of layout.boxes) placed.connectors = [];
  for (const wire of layout.level.wires) {
    const points = wirePoints(layout, wire);
    const target = layout.boxes[wire.target];
    const goesOn = target.inner || (target.box.kind === "port" && layout.level !== data.top);
    paintWire(parent, wire, points, wire.style !== "shared" && !goesOn, wire.style === "arc");
    if (wire.style === "shared") continue;
    const distinct = withoutRepeats(points);
    continueInside(layout.boxes[wire.source], wire, distinct, false);
    continueInside(target, wire, distinct.reverse(), true);
  }
}

// `points` start at the box.
function continueInside(placed, wire, points, isEntry) {
  if (!placed.inner) return;
  const border = pair((axis) => points[0][axis] - placed.corner[axis]);
  placed.connectors.push({ wire, ...connector(placed, wire.tensor, border, sideAt(points[0], points[1]), isEntry) });
}

function paintBox(parent, placed) {
  const { box, corner, size, inner, origin } = placed;
  const group = add(parent, "g", moved(corner));
  const button = { role: "button", tabindex: 0, "data-path": data.facts[box.fact].path };
  if (box.inside) button["aria-expanded"] = Boolean(inner);
  if (inner) {
    add(group, "rect", { class: "frame", width: size[0], height: size[1], rx: 6 });
    paintBackdrop(add(group, "g", moved(origin)), inner);
    for (const { wire, points, hasTip } of placed.connectors) paintWire(group, wire, points, hasTip);
    // The title comes before the contents, so that Tab goes on from it to them.
    const handle = `<rect class="handle" width="${size[0]}" height="${data.header}" rx="6"/>`;
    box.element = add(group, "g", button, handle + box.title.markup);
    paintContents(add(group, "g", moved(origin)), inner);
  } else {
    box.element = add(group, "g", button, box.markup);
    if (size[1] > box.size[1]) growTall(box, size[1] - box.size[1]);
  }
  box.element.box = box;
}

// A box that reaches across lanes grows with them, and its words stay in its middle.
function growTall(box, growth) {
  for (const part of box.element.children) {
    if (part.height?.baseVal.value > box.size[1] / 2) part.height.baseVal.value += growth;
    else part.setAttribute("transform", `translate(0 ${growth / 2}) ${part.getAttribute("transform") ?? ""}`);
  }
}

const stretched = (layout, point) => pair((axis) => layout.stretch(axis, point[axis], NEAR));

function paintBackdrop(parent, layout) {
  for (const { points, fill, markup } of layout.level.backdrop) {
    const places = points.map((point) => stretched(layout, point));
    const [[x, y], [right, bottom] = []] = places;
    if (markup) add(parent, "g", moved([x, y]), markup);
    else if (fill) add(parent, "rect", { x, y, width: right - x, height: bottom - y, rx: 5, fill });
    else add(parent, "path", { class: "wire", d: `M${places.join("L")}` });
  }
}

// A label stays by the nearest end of a wire at its box.
function paintLabel(parent, layout, { box, points: [at], markup }) {
  const starts = layout.level.wires.filter((wire) => wire.source === box).map((wire) => wire.points[0]);
  const stops = layout.level.wires.filter((wire) => wire.target === box).map((wire) => wire.points.at(-1));
  const ends = layout.level.lanes ? [...starts, ...stops] : starts;
  const [end] = ends.sort((first, second) => distance(first, at) - distance(second, at));
  const now = follow(layout, box, end);
  add(parent, "g", moved(pair((axis) => at[axis] + now[axis] - end[axis])), markup);
}

function paintContents(parent, layout) {
  parent.classList.toggle("lanes", layout.level.laneTitles.length > 0);
  paintWires(parent, layout);
  for (const placed of layout.boxes) if (placed.box.kind !== "port") paintBox(parent, placed);
  for (const label of layout.level.labels) paintLabel(parent, layout, label);
  for (const { points: [at], width, markup } of layout.level.laneTitles) {
    const plate = `<rect x="-3" y="-7" width="${width + 6}" height="14" rx="3"/>`;
    const home = add(parent, "g", moved(stretched(layout, at)));
    add(home, "g", { class: "lane-title", "data-room": layout.size[0] - at[0] - width }, plate + markup);
  }
}

// A lane's title slides along its lane to stay in view. Those of lanes within lanes stay, or they would overlap.
function keepLaneTitlesRightOf(edge) {
  for (const title of document.querySelectorAll(".lane-title:not(.lanes .lanes *)")) {
    const { a: scale, e: home } = title.parentNode.getScreenCTM();
    const shift = Math.min(Math.max(0, (edge - home) / scale), Number(title.dataset.room));
    title.setAttribute("transform", `translate(${shift} 0)`);
  }
}
