// Elements, numbers, and plots on a canvas. Nothing here knows about training.
"use strict";

// Strings become text nodes, never markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

function swatch(colour) {
  const node = element("span", "swatch");
  node.style.background = colour;
  return node;
}

function table(heads, rows, className) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  return element("table", className, row("th", heads), ...rows.map((cells) => row("td", cells)));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

const formatCount = (value) => Math.round(value).toLocaleString("en-US");
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

function formatNumber(value) {
  if (value !== 0 && Math.abs(value) < 1e-2) return Number(value.toPrecision(4)).toExponential();
  return value.toLocaleString("en-US", { maximumSignificantDigits: Math.abs(value) < 1e4 ? 5 : 9 });
}

function formatInUnits(value, base, units, digits) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit + 1 < units.length; ++unit) value /= base;
  return `${Number(value.toPrecision(digits))}${units[unit]}`;
}
const formatBytes = (bytes) => formatInUnits(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"], 4);
const formatMicroseconds = (time, digits = 4) => formatInUnits(time, 1000, [" µs", " ms", " s"], digits);
const formatShort = (value) =>
  Math.abs(value) < 1e4 ? formatNumber(value) : formatInUnits(value, 1000, ["", "k", "M", "B", "T"], 5);

// About `count` round values, at least `finest` apart.
function roundTicks(low, high, count, finest = 0) {
  const rough = Math.max((high - low) / count, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / gap);
  const length = Math.floor(high / gap + 1e-9) - first + 1;
  return Array.from({ length: length > 0 ? length : 0 }, (_, index) => (first + index) * gap + 0);
}

function logTicks(low, high, count) {
  if (high / low < 10) return roundTicks(low, high, count);
  const powers = roundTicks(Math.floor(Math.log10(low)), Math.log10(high), count, 1);
  const factors = high / low < 300 ? [1, 2, 5] : [1];
  const ticks = powers.flatMap((power) => factors.map((factor) => factor * 10 ** power));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

function showTooltip(event, lines) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = lines.length === 0;
  tooltip.replaceChildren(...lines.map((line) => element("div", "", line)));
  const place = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = tooltip.style.top = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = place(event.clientX, width, document.documentElement.clientWidth);
  tooltip.style.top = place(event.clientY, height, innerHeight);
}

// A horizontal range, which plots may share. Dragging narrows it, and a double click restores it.
class Axis {
  constructor(low, high, format, finest = 0) {
    this.whole = high > low ? [low, high] : [low - 1, low + 1];
    [this.low, this.high] = this.whole;
    Object.assign(this, { format, finest, plots: [] });
  }

  zoom(low, high) {
    if (high - low < this.finest) return;
    [this.low, this.high] = [low, high];
    this.redraw();
  }

  redraw() {
    for (const plot of this.plots) plot.draw();
  }
}

// A subclass has paint(pen), and describe(x, y), which gives the tooltip's lines for a place in pixels.
class Plot {
  constructor(axis, title, height, left) {
    Object.assign(this, { axis, height, left, top: 8, bottom: height - 22, canvas: element("canvas") });
    this.canvas.style.height = `${height}px`;
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", title);
    axis.plots.push(this);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    this.listen();
  }

  listen() {
    const on = (name, action) => this.canvas.addEventListener(name, action);
    const inside = (event) => Math.min(Math.max(event.offsetX, this.left), this.right);
    on("pointerdown", (event) => {
      this.dragFrom = inside(event);
      this.canvas.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      this.pointer = inside(event);
      this.draw();
      showTooltip(event, this.dragFrom === undefined ? this.describe(this.pointer, event.offsetY) : []);
    });
    on("pointerup", (event) => {
      const [from, to] = [this.dragFrom, inside(event)].sort((a, b) => a - b);
      this.dragFrom = undefined;
      if (to - from > 4) this.axis.zoom(this.valueAt(from), this.valueAt(to));
    });
    on("pointerleave", (event) => {
      this.pointer = this.dragFrom = undefined;
      this.draw();
      showTooltip(event, []);
    });
    on("dblclick", () => this.axis.zoom(...this.axis.whole));
  }

  x(value) {
    return this.left + ((value - this.axis.low) / (this.axis.high - this.axis.low)) * (this.right - this.left);
  }

  valueAt(x) {
    return this.axis.low + ((x - this.left) / (this.right - this.left)) * (this.axis.high - this.axis.low);
  }

  draw() {
    const width = this.canvas.clientWidth;
    if (width === 0) return;
    this.right = width - 18;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = this.height * devicePixelRatio;
    const style = getComputedStyle(this.canvas);
    [this.faint, this.rule] = ["--faint", "--rule"].map((name) => style.getPropertyValue(name));
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    const { low, high, finest, format } = this.axis;
    for (const tick of roundTicks(low, high, Math.max(2, (this.right - this.left) / 70), finest)) {
      this.fill(pen, this.rule, Math.round(this.x(tick)), this.top, 1, this.bottom - this.top + 3);
      this.label(pen, format(tick), this.x(tick), this.bottom + 13, "center");
    }
    this.paint(pen);
    if (this.pointer === undefined) return;
    const span = (this.dragFrom ?? this.pointer) - this.pointer;
    pen.globalAlpha = span ? 0.2 : 0.6;
    this.fill(pen, this.faint, this.pointer, this.top, span || 1, this.bottom - this.top);
  }

  fill(pen, colour, ...rectangle) {
    pen.fillStyle = colour;
    pen.fillRect(...rectangle);
  }

  label(pen, text, x, y, align, colour = this.faint) {
    pen.fillStyle = colour;
    pen.textAlign = align;
    pen.fillText(text, x, y);
  }

  clipped(pen, action) {
    pen.save();
    pen.beginPath();
    pen.rect(this.left - 4, 0, this.right - this.left + 8, this.bottom + 1);
    pen.clip();
    action();
    pen.restore();
  }
}

// `lines()` gives [{name, colour, dotted, marks, points}]. A point is [x, mean, least, greatest]. The axis has
// describe(x).
class LinePlot extends Plot {
  constructor(axis, title, height, lines, fromZero) {
    super(axis, title, height, 52);
    Object.assign(this, { lines, fromZero, logarithmic: false });
  }

  // With a neighbour on each side, so that a line runs to the edge.
  pointsInView(line, margin) {
    const points = line.points.filter((point) => !this.logarithmic || point[2] > 0);
    const first = points.filter(([x]) => x < this.axis.low).length;
    const end = points.filter(([x]) => x <= this.axis.high).length;
    const wider = end - first < 2 ? 1 : margin;
    return points.slice(Math.max(0, first - wider), end + wider);
  }

  paint(pen) {
    const values = this.lines().flatMap((line) => this.pointsInView(line, 0).flatMap((point) => point.slice(2)));
    if (values.length === 0) return;
    const [scale, unscale] = this.logarithmic ? [Math.log, Math.exp] : [Number, Number];
    const zero = this.fromZero && !this.logarithmic;
    let [low, high] = [zero ? 0 : scale(least(values)), scale(greatest(values))];
    const room = 0.04 * (high - low || Math.abs(high) || 1);
    [low, high] = [zero ? 0 : low - room, high + room];
    const y = (value) => this.bottom - ((scale(value) - low) / (high - low)) * (this.bottom - this.top);
    const ticks = this.logarithmic ? logTicks : roundTicks;
    for (const tick of ticks(unscale(low), unscale(high), this.height / 40)) {
      this.fill(pen, this.rule, this.left, Math.round(y(tick)), this.right - this.left, 1);
      this.label(pen, formatShort(tick), this.left - 8, y(tick), "right");
    }
    this.clipped(pen, () => this.lines().forEach((line) => this.paintLine(pen, line, y)));
  }

  paintLine(pen, line, y) {
    const points = this.pointsInView(line, 1);
    const trace = (list, column) => list.forEach((point) => pen.lineTo(this.x(point[0]), y(point[column])));
    pen.fillStyle = pen.strokeStyle = line.colour;
    pen.lineJoin = "round";
    pen.lineWidth = 1.5;
    pen.globalAlpha = 0.25;
    if (points.some((point) => point[2] < point[3])) {
      pen.beginPath();
      trace(points, 3);
      trace([...points].reverse(), 2);
      pen.fill();
      pen.globalAlpha = 0.45; // a lone spike is all outline
      pen.stroke();
    }
    pen.globalAlpha = 1;
    pen.setLineDash(line.dotted ? [4, 4] : []);
    pen.beginPath();
    trace(points, 1);
    pen.stroke();
    pen.setLineDash([]);
    for (const [x, mean] of points.length === 1 || (line.dotted && points.length < 100) ? points : []) {
      pen.beginPath();
      pen.arc(this.x(x), y(mean), 3, 0, 2 * Math.PI);
      pen.fill();
    }
    for (const mark of line.marks) this.label(pen, "▲", this.x(mark), this.bottom - 4, "center", line.colour);
  }

  describe(x) {
    const distance = (point) => Math.abs(this.x(point[0]) - x);
    return this.lines().map(({ name, colour, points }) => {
      const [at, mean, low, high] = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
      const range = low < high ? ` (${formatNumber(low)} to ${formatNumber(high)})` : "";
      const where = element("span", "faint", `${range} at ${this.axis.describe(at)}, ${name}`);
      return element("span", "", swatch(colour), element("b", "", formatNumber(mean)), where);
    });
  }
}

// Boxes are {begin, end, y, height, colour, name, details()}, and labels {y, text}; y counts pixels from the top.
class BoxPlot extends Plot {
  constructor(axis, title, height, left, boxes, labels) {
    super(axis, title, height + 30, left);
    Object.assign(this, { boxes, labels });
  }

  paint(pen) {
    for (const { y, text } of this.labels) this.label(pen, text, this.left - 8, this.top + y, "right");
    for (const box of this.boxes) {
      const [from, to] = [Math.max(this.x(box.begin), this.left), Math.min(this.x(box.end), this.right)];
      if (to < from) continue;
      const [width, height] = [to - from, box.height].map((size) => (size > 4 ? size - 1 : Math.max(size, 0.3)));
      this.fill(pen, box.colour, from, this.top + box.y, width, height);
      const letters = Math.floor((width - 6) / 6.2);
      if (letters < 4 || height < 12) continue;
      const text = box.name.length > letters ? `${box.name.slice(0, letters - 1)}…` : box.name;
      this.label(pen, text, from + 3, this.top + box.y + height / 2 + 1, "left", "#fff");
    }
  }

  describe(x, y) {
    const near = (slack) => (box) =>
      x >= this.x(box.begin) - slack && x <= this.x(box.end) + slack &&
      y >= this.top + box.y - slack && y <= this.top + box.y + box.height + slack;
    const box = this.boxes.find(near(0)) ?? this.boxes.find(near(2));
    if (!box) return [];
    return [element("b", "", swatch(box.colour), box.name), ...box.details().filter(Boolean)];
  }
}
