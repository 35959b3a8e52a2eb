// Plots. An axis has a title, the values that it must hold, `show(value)`, and is logarithmic unless `linear`.

function roundTicks(end, count) {
  if (!(end > 0)) return [0];
  const power = 10 ** Math.floor(Math.log10(end / count));
  const gap = power * [1, 2, 5, 10].find((factor) => end / (factor * power) <= count);
  return Array.from({ length: Math.floor(end / gap) + 1 }, (_, i) => i * gap);
}

function makeScale({ values, linear, ticks }, from, to) {
  const places = values.map(linear ? Number : Math.log10).filter(Number.isFinite).sort((a, b) => a - b);
  const margin = linear ? 0.5 : 0.15;
  const [low, high] = [(places[0] ?? 0) - margin, (places.at(-1) ?? 0) + margin];
  const scale = (value) => from + ((to - from) * ((linear ? value : Math.log10(value)) - low)) / (high - low);
  const decades = Array.from({ length: Math.ceil(high - low) + 1 }, (_, i) => Math.floor(low) + i);
  const factors = high - low < 1 ? [1, 1.5, 2, 3, 5, 7] : high - low < 2.5 ? [1, 2, 5] : [1];
  const powers = decades
    .filter((decade) => decade % Math.ceil(decades.length / 9) === 0)
    .flatMap((decade) => factors.map((factor) => factor * 10 ** decade));
  [scale.least, scale.most] = linear ? [low, high] : [10 ** low, 10 ** high];
  scale.ticks = (ticks ?? (linear ? roundTicks(high, Math.min(high, 10)) : powers)).filter(
    (tick) => scale.least <= tick && tick <= scale.most,
  );
  return scale;
}

// `draw(x, y)` gets the two scales, and gives the marks.
function plot(across, up, draw, width = 640) {
  const [height, left, bottom] = [340, 72, 296];
  const x = makeScale(across, left, width - 12);
  const y = makeScale(up, bottom, 8);
  const middle = { "text-anchor": "middle" };
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${up.title} by ${across.title}` },
    x.ticks.map((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: 8, y2: bottom }),
      svg("text", { x: x(tick), y: bottom + 16, ...middle }, across.show(tick)),
    ]),
    y.ticks.map((tick) => [
      svg("line", { class: "grid", x1: left, x2: width - 12, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.show(tick)),
    ]),
    svg("text", { x: (left + width) / 2, y: height - 6, ...middle }, across.title),
    svg("text", { transform: `translate(11 ${bottom / 2}) rotate(-90)`, ...middle }, up.title),
    draw(x, y),
  );
}

const polyline = (style, points) => svg("polyline", { class: `line ${style}`, points: points.join(" ") });
const dot = (style, [cx, cy], r, tip, more = {}) =>
  svg("circle", { class: `mark ${style}`, cx, cy, r, ...more }, svg("title", {}, tip));
