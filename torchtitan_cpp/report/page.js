// Lays out the runs that run_data.cc describes.
"use strict";

const RUN_COLOURS = ["#2f6fde", "#e0701a", "#1a9c6b", "#c8399b", "#7a5ae0", "#b89200", "#12a0b8", "#d6403f"];
const MEMORY_COLOURS = {
  weights: "#2f6fde",
  gradients: "#e0701a",
  optimizer_state: "#7a5ae0",
  gathered_weights: "#12a0b8",
  activations: "#1a9c6b",
  workspace: "#7d8797",
};
// A span has the colour of the first entry whose categories it all has.
const SPAN_COLOURS = [
  ["collective", ["collective"], "#e0701a"],
  ["float8 matmul", ["matmul", "float8"], "#7a5ae0"],
  ["matmul", ["matmul"], "#2f6fde"],
  ["attention", ["attention"], "#c8399b"],
  ["compiled kernel", ["rows", "compiled"], "#1a9c6b"],
  ["row kernel", ["rows"], "#12a0b8"],
  ["other", [], "#7d8797"],
];
const TRACK_ORDER = ["programs", "parts", "compute"];
const TRACK_HEIGHT = 22;
const TABLE_ROWS = 10;
const UNKNOWN = "–";

const colourFor = (index) => RUN_COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 48%)`;

const runs = JSON.parse(document.getElementById("data").textContent);
runs.forEach((run, index) => {
  run.colour = colourFor(index);
  run.shown = true;
});

const faint = (...children) => element("span", "faint", ...children);
const hint = (text) => element("p", "faint", text);
const words = (key) => key.replaceAll("_", " ");
const runName = (run) => element("span", "", swatch(run.colour), run.name);
const legend = (entries) => entries.map(([name, colour]) => faint(swatch(colour), name));
const known = (value, format) => (Number.isFinite(value) ? format(value) : UNKNOWN);
const memoryColour = (kind) => MEMORY_COLOURS[kind] ?? MEMORY_COLOURS.workspace;

function card(title, controls, ...content) {
  return element("div", "card", element("div", "row", element("h3", "", title), ...controls), ...content);
}

function checkbox(content, checked, onChange) {
  const box = Object.assign(element("input"), { type: "checkbox", checked });
  box.addEventListener("change", () => onChange(box.checked));
  return element("label", "faint", box, " ", content);
}

function runsSection() {
  const rows = runs.map((run) => {
    const [facts, curves] = [run.facts ?? {}, run.curves ?? {}];
    const speed = curves.tokens_per_second?.median;
    const about = run.facts && [
      facts.description,
      `${formatInUnits(facts.parameters, 1000, ["", "k", "M", "B", "T"], 3)} parameters`,
      `${formatCount(facts.ranks)} × ${facts.device}`,
      facts.mesh.split(" ").filter((axis) => !axis.endsWith("=1")).join(" "),
    ];
    return [
      element("div", "", element("b", "", runName(run)), about && hint(about.filter(Boolean).join(" · "))),
      formatCount(curves.last_step ?? 0) + (run.facts ? ` of ${formatCount(facts.steps)}` : ""),
      known(curves.loss?.last, (loss) => loss.toFixed(4)),
      known(curves.validation_loss?.last, (loss) => loss.toFixed(4)),
      known(speed, formatCount),
      known((speed * facts.flops_per_token) / (facts.ranks * facts.peak_flops), formatPercent),
      known(curves.peak_memory_bytes?.last, formatBytes),
    ];
  });
  const heads = ["Run", "Step", "Loss", "Validation loss", "Median tokens/s", "MFU", "Memory per rank"];
  const notes = runs.flatMap((run) => run.notes.map((note) => element("p", "note", note)));
  return [element("div", "card", table(heads, rows)), ...notes];
}

// The tokens that a run had seen after a step. A run that does not count them had whole steps.
function tokensAt(run, step) {
  const counts = run.curves.tokens_seen?.points;
  if (!counts) return step * run.facts?.tokens_per_step;
  const next = Math.min(counts.filter(([at]) => at < step).length, counts.length - 1);
  const [[from, , , before], [to, , , after]] = [counts[next - 1] ?? [0, 0, 0, 0], counts[next]];
  return before + ((after - before) * (step - from)) / (to - from);
}

// An exponential moving average, without its bias at the start. The band reaches to the values themselves.
function smoothed(points, weight) {
  let [total, norm] = [0, 0];
  return points.map(([x, mean, low, high]) => {
    [total, norm] = [total * weight + mean, norm * weight + 1];
    return [x, total / norm, Math.min(low, total / norm), Math.max(high, total / norm)];
  });
}

function curveCharts(view) {
  const drawn = runs.filter((run) => run.curves && (!view.byTokens || Number.isFinite(tokensAt(run, 1))));
  const place = (run, step) => (view.byTokens ? tokensAt(run, step) : step);
  const firsts = drawn.flatMap((run) =>
    ["loss", "validation_loss"].map((key) => place(run, run.curves[key]?.points[0][0] ?? run.curves.last_step)),
  );
  const axis = new Axis(least(firsts), greatest(drawn.map((run) => place(run, run.curves.last_step))), formatShort, 1);
  axis.describe = (x) => (view.byTokens ? `${formatShort(x)} tokens` : `step ${formatCount(x)}`);
  const allKeys = [...new Set(drawn.flatMap((run) => Object.keys(run.curves)))];
  const line = (run, key, colour) => {
    const isHeldOut = key === "validation_loss" || key.startsWith("set ");
    const points = (run.placed[key] ??= run.curves[key].points.map(([at, ...rest]) => [place(run, at), ...rest]));
    const part = key === "validation_loss" ? "validation" : colour && key;
    return {
      name: part ? `${run.name} (${part})` : run.name,
      colour: colour ?? run.colour,
      dotted: isHeldOut,
      marks: key === "loss" ? run.curves.rewinds.map((step) => place(run, step)) : [],
      points: isHeldOut || key === "lr" ? points : smoothed(points, view.smoothing),
    };
  };
  drawn.forEach((run) => (run.placed = {}));
  const chart = (title, keys, height, fromZero, remarks = [], colours = []) => {
    const lines = () =>
      keys.flatMap((key, index) =>
        drawn.filter((run) => run.shown && run.curves[key]).map((run) => line(run, key, colours[index])),
      );
    const plot = new LinePlot(axis, title, height, lines, fromZero);
    const scale = checkbox("log", false, (on) => Object.assign(plot, { logarithmic: on }).draw());
    return card(title, [...remarks.map((remark) => faint(remark)), scale], plot.canvas);
  };
  const chartOfParts = (title, prefix) => {
    const keys = allKeys.filter((key) => key.startsWith(prefix));
    const colours = keys.map((_, index) => colourFor(index));
    const names = legend(keys.map((key, index) => [key.slice(prefix.length), colours[index]]));
    return keys.length > 0 ? chart(title, keys, 200, false, names, colours) : "";
  };
  const merged = greatest(drawn.map((run) => run.curves.loss?.merged ?? 1));
  const remarks = [
    drawn.some((run) => run.curves.validation_loss) && "dashed: validation",
    drawn.some((run) => run.curves.rewinds.length > 0) && "▲ went back to a checkpoint",
    merged > 1 && `a point is the mean of up to ${formatCount(merged)} lines, and the band their range`,
  ];
  view.axis = axis;
  return [
    chart("Loss", ["loss", "validation_loss"], 320, false, remarks.filter(Boolean)),
    chartOfParts("Loss by corpus", "corpus "),
    chartOfParts("Validation sets", "set "),
    allKeys.includes("aux_loss") ? chart("Balance loss of the experts", ["aux_loss"], 200, false) : "",
    chartOfParts("Busiest expert's load over the mean", "imbalance "),
    element(
      "div",
      "columns",
      chart("Gradient norm", ["grad_norm"], 200, true),
      chart("Tokens per second", ["tokens_per_second"], 200, true),
      chart("Learning rate", ["lr"], 200, true),
    ),
  ];
}

function curvesSection() {
  if (!runs.some((run) => run.curves)) return [];
  const view = { byTokens: false, smoothing: 0 };
  const charts = element("div", "", ...curveCharts(view));
  const switches = runs.map((run) =>
    checkbox(runName(run), true, (on) => {
      run.shown = on;
      view.axis.redraw();
    }),
  );
  const byTokens = checkbox("by tokens", false, (on) => {
    view.byTokens = on;
    charts.replaceChildren(...curveCharts(view));
  });
  const slider = Object.assign(element("input"), { type: "range", min: 0, max: 2, step: 0.05, value: 0 });
  slider.addEventListener("input", () => {
    view.smoothing = 1 - 10 ** -slider.value;
    view.axis.redraw();
  });
  const smoothing = element("label", "faint", "smoothing ", slider);
  return [
    element("h2", "", "Curves ", faint("drag to zoom, double-click to reset")),
    element("div", "row", ...(runs.length > 1 ? switches : []), byTokens, smoothing),
    charts,
  ];
}

function memorySection() {
  const kinds = Object.keys(MEMORY_COLOURS);
  const stages = runs.flatMap((run) =>
    (run.facts?.memory ?? []).map((bytes, stage) => ({ run, stage, sizes: kinds.map((kind) => bytes[kind]) })),
  );
  if (stages.length === 0) return [];
  const largest = greatest(stages.map(({ sizes }) => sum(sizes)));
  const rows = stages.map(({ run, stage, sizes }) => {
    const pieces = sizes.map((size, index) => {
      const piece = element("div");
      Object.assign(piece.style, { flex: `${size} 0 0`, background: memoryColour(kinds[index]) });
      return piece;
    });
    const bar = element("div", "bar", ...pieces);
    bar.style.width = formatPercent(sum(sizes) / largest);
    const where = run.facts.memory.length > 1 ? faint(` pipeline rank ${stage}`) : null;
    const total = element("b", "", formatBytes(sum(sizes)));
    return [element("div", "", runName(run), where, bar), ...sizes.map(formatBytes), total];
  });
  const heads = kinds.map((kind) => element("span", "", swatch(memoryColour(kind)), words(kind)));
  const grid = table(["Run", ...heads, "total"], rows);
  grid.rows[0].cells[0].style.width = "40%";
  return [
    element("h2", "", "Memory ", faint("of one rank at its fullest, without the libraries' own")),
    element("div", "card", grid),
  ];
}

function spanStyle(categories) {
  const own = categories.split(",");
  const [name, , colour] = SPAN_COLOURS.find(([, needed]) => needed.every((each) => own.includes(each)));
  return { name, colour };
}

function timelineCard({ timeline, texts }) {
  const start = least(timeline.map((rank) => rank.begin));
  const styles = texts.map(spanStyle);
  const [boxes, labels, used] = [[], [], new Set()];
  let y = 0;
  for (const rank of timeline) {
    const place = (track) => TRACK_ORDER.indexOf(texts[track]) + 1 || TRACK_ORDER.length + 1;
    const tracks = [...new Set(rank.spans.map(([track]) => track))].sort((a, b) => place(a) - place(b));
    tracks.forEach((track, row) => {
      const busy = sum(rank.totals.filter((total) => total[0] === track).map((total) => total[4]));
      const share = busy > 0 ? ` ${Math.round((100 * busy) / rank.detailed)}%` : "";
      const text = row === 0 ? `rank ${rank.rank}` : texts[track] + share;
      labels.push({ y: y + (row + 0.5) * TRACK_HEIGHT, text });
    });
    for (const [track, name, categories, begin, length, part, inputs, outputs] of rank.spans) {
      used.add(styles[categories].name);
      boxes.push({
        begin: begin - start,
        end: begin - start + length,
        y: y + tracks.indexOf(track) * TRACK_HEIGHT,
        height: TRACK_HEIGHT - 2,
        colour: styles[categories].colour,
        name: texts[name],
        details: () => [
          [formatMicroseconds(length), texts[part]].filter(Boolean).join(" in "),
          [texts[inputs], texts[outputs]].filter(Boolean).join(" → "),
        ],
      });
    }
    y += (tracks.length + 0.6) * TRACK_HEIGHT;
  }
  const length = greatest(timeline.map((rank) => rank.begin + rank.length)) - start;
  const axis = new Axis(0, length, (time) => formatMicroseconds(time, 7), 0.1);
  const plot = new BoxPlot(axis, "Timeline", y - 0.6 * TRACK_HEIGHT, 96, boxes, labels);
  const omitted = sum(timeline.map((rank) => rank.omitted));
  return card(
    `Timeline of step ${formatCount(timeline[0].step)}: ${formatMicroseconds(length)}`,
    legend(SPAN_COLOURS.filter(([name]) => used.has(name)).map(([name, , colour]) => [name, colour])),
    plot.canvas,
    hint(
      "A percentage is how busy the stream was; a collective counts while it waits for other ranks. " +
        (omitted > 0 ? `The ${formatCount(omitted)} shortest spans are not drawn. ` : "") +
        "Perfetto opens the whole trace.",
    ),
  );
}

function kernelsCard({ timeline: [rank], texts }) {
  const longest = [...rank.totals].sort((a, b) => b[4] - a[4]).slice(0, TABLE_ROWS);
  const rows = longest.map(([track, name, categories, calls, time]) => [
    element("span", "", swatch(spanStyle(texts[categories]).colour), texts[name]),
    texts[track],
    formatCount(calls),
    formatMicroseconds(time),
    formatPercent(time / rank.detailed),
  ]);
  return card(`Where rank ${rank.rank}'s time went`, [], table(["Work", "Stream", "Calls", "Time", "Share"], rows));
}

function buffersCard({ snapshot, texts }) {
  const [height, header] = [300, TRACK_HEIGHT + 6];
  const pixels = (bytes) => (bytes / (snapshot.scratch_bytes || 1)) * (height - header);
  const [boxes, used] = [[], new Set()];
  let first = 0;
  for (const program of snapshot.programs) {
    boxes.push({
      begin: first,
      end: first + program.tasks,
      y: 0,
      height: TRACK_HEIGHT - 2,
      colour: MEMORY_COLOURS.workspace,
      name: program.runs > 1 ? `${program.name} × ${program.runs}` : program.name,
      details: () => [`${formatCount(program.tasks)} tasks`],
    });
    for (const [name, kind, offset, bytes, firstTask, lastTask] of program.buffers) {
      used.add(texts[kind]);
      boxes.push({
        begin: first + firstTask,
        end: first + lastTask + 1,
        y: height - pixels(offset + bytes),
        height: pixels(bytes),
        colour: memoryColour(texts[kind]),
        name: texts[name],
        details: () => [`${formatBytes(bytes)}, tasks ${firstTask} to ${lastTask} of ${program.name}`],
      });
    }
    first += program.tasks;
  }
  const unit = 1024 ** Math.floor(Math.log2(snapshot.scratch_bytes || 1) / 10);
  const labels = roundTicks(0, snapshot.scratch_bytes / unit, 6).map((tick) => ({
    y: height - pixels(tick * unit),
    text: formatBytes(tick * unit),
  }));
  const plot = new BoxPlot(new Axis(0, first, formatShort, 1), "Buffers", height, 96, boxes, labels);
  return card(
    `Rank ${snapshot.rank}'s temporary buffers: ${formatBytes(snapshot.scratch_bytes)}`,
    legend([...used].map((kind) => [words(kind), memoryColour(kind)])),
    plot.canvas,
    hint("A box is a buffer: across, the tasks during which it is alive; upwards, its place in the arena."),
  );
}

// The layers' arrays are counted together.
function stateCard({ snapshot, texts }) {
  const groups = new Map();
  for (const [name, kind, bytes] of snapshot.state) {
    const key = texts[name].replace(/\.\d+(?=\.)/g, ".*");
    const { count, total } = groups.get(key) ?? { count: 0, total: 0 };
    groups.set(key, { kind: texts[kind], count: count + 1, total: total + bytes });
  }
  const largest = [...groups].sort((a, b) => b[1].total - a[1].total).slice(0, TABLE_ROWS);
  const rows = largest.map(([name, { kind, count, total }]) => [
    element("span", "", swatch(memoryColour(kind)), name),
    formatCount(count),
    formatBytes(total),
  ]);
  return card(`Rank ${snapshot.rank}'s largest persistent arrays`, [], table(["Name", "Arrays", "Size"], rows));
}

function stepCards(run) {
  const traced = run.timeline.length > 0;
  const missing = (what, option) => element("div", "card", hint(`For ${what}, run with --profiling.${option}.`));
  return [
    traced ? timelineCard(run) : missing("a timeline", "enable_profiling"),
    run.snapshot ? buffersCard(run) : missing("the buffers by name", "enable_memory_snapshot"),
    element("div", "columns wide", traced ? kernelsCard(run) : null, run.snapshot && stateCard(run)),
  ];
}

function stepSection() {
  const body = element("div");
  const buttons = runs.map((run) => element("button", "", runName(run)));
  const choose = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    body.replaceChildren(...(runs[chosen].cards ??= stepCards(runs[chosen])));
  };
  buttons.forEach((button, index) => button.addEventListener("click", () => choose(index)));
  choose(Math.max(0, runs.findIndex((run) => run.timeline.length > 0 || run.snapshot)));
  return [
    element("h2", "", "Inside a step ", faint("drag to zoom, double-click to reset")),
    runs.length > 1 ? element("div", "row", ...buttons) : "",
    body,
  ];
}

// Of the TOML that `titan config` prints, which has a line for each setting.
function settingsOf(toml) {
  const settings = new Map();
  let section = "";
  for (const line of toml.split("\n")) {
    section = line.match(/^\[(.+)\]$/)?.[1] ?? section;
    const [, key, value] = line.match(/^(\w+) = (.*)$/) ?? [];
    if (key) settings.set(`${section}.${key}`, value);
  }
  return settings;
}

function settingsSection() {
  const described = runs.filter((run) => run.facts);
  if (described.length === 0) return [];
  const settings = described.map((run) => settingsOf(run.facts.config));
  const differences = [...new Set(settings.flatMap((each) => [...each.keys()]))]
    .map((key) => [key, ...settings.map((each) => each.get(key) ?? UNKNOWN)])
    .filter(([key, ...values]) => key !== "job.dump_folder" && new Set(values).size > 1);
  const whole = (run) =>
    element("details", "", element("summary", "", runName(run)), element("pre", "", run.facts.config));
  const changes = described.flatMap((run) =>
    (run.facts.changes ?? []).map((change) => [runName(run), String(change.step), change.setting, change.from, change.to]),
  );
  return [
    element("h2", "", "Settings"),
    changes.length > 0
      ? card("Changed during a run", [], table(["Run", "After step", "Setting", "From", "To"], changes, "prose"))
      : "",
    differences.length > 0
      ? card("What differs", [], table(["Option", ...described.map(runName)], differences, "prose"))
      : "",
    card("In full", [], ...described.map(whole)),
  ];
}

document.title = `${runs.map((run) => run.name).join(", ")}: training report`;
for (const [id, build] of Object.entries({
  runs: runsSection,
  curves: curvesSection,
  memory: memorySection,
  step: stepSection,
  settings: settingsSection,
})) {
  const section = document.getElementById(id);
  try {
    section.append(...build());
  } catch (error) {
    section.append(element("p", "note", `The ${id} section could not be drawn: ${error}`));
  }
}
