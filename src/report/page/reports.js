// The page of each kind of report. Each function gives a title and then the sections.

function planPage({ plan, layout }) {
  const view = new PlanView(plan, layout);
  const title = !view.hasWork
    ? "Profile of a TensorRT engine"
    : "measured_us" in plan
      ? `Profile on ${plan.device_name}`
      : `Plan for ${plan.target}`;
  return [title, view.figures(), view.timeline(), view.sections()];
}

function sweepCard({ dimension, sizes, time_us: times, crossings }, names) {
  const across = { title: dimension, values: sizes, ticks: sizes.length <= 16 ? sizes : undefined, show: String };
  const draw = (x, y) => [
    crossings.map((size) => [
      polyline("dashed crossing", [[x(size), y(y.least)], [x(size), y(y.most)]]),
      svg("text", { class: "label", x: x(size) + 6, y: 22 }, `They cross at about ${Math.round(size)}`),
    ]),
    times.map((line, side) => {
      const points = sizes.map((size, i) => [x(size), y(Math.max(line[i], y.least))]);
      const dots = points.map((point, i) => dot(`c${side}`, point, 5, `${names[side]}: ${duration(line[i])}`));
      return [polyline(`c${side}`, points), ...dots];
    }).flat(),
  ].flat();
  const picture = plot(across, { title: "time", values: times.flat(), show: duration }, draw, 1200);
  return card(`Sweep over ${dimension}`, names.map((name, side) => key(side, name)), picture);
}

function comparisonPage({ comparison, layouts }) {
  const { names, plans, sweep } = comparison;
  const views = plans.map((plan, side) => new PlanView(plan, layouts[side]));
  const span = Math.max(...plans.map(timeOf));
  const timelines = views.map((view, side) => view.timeline(`${["First", "Second"][side]}: ${names[side]}`, span));
  const timeIn = (side) => (difference) => (difference.steps[side].length > 0 ? difference.time_us[side] : undefined);
  const columns = [
    { title: "layer", value: (difference) => difference.layer, wraps: true },
    { title: "step", value: ({ name, layer }) => (name === layer ? "" : name), wraps: true },
    { title: "kind", value: (difference) => difference.kind },
    { title: "times", value: ({ steps }) => Math.max(steps[0].length, steps[1].length), show: String },
    { title: "first", value: timeIn(0), show: duration },
    { title: "second", value: timeIn(1), show: duration },
    { title: "change", value: (difference) => difference.added_us, show: (us) => (us > 0 ? "+" : "") + duration(us) },
    { title: "cause", value: (difference) => difference.cause, wraps: true },
  ];
  const panels = views.map((view) => html("div", {}, view.figures(), view.sections()));
  const show = (shown) =>
    panels.forEach((panel, side) => {
      panel.hidden = side !== shown;
      tabs[side].setAttribute("aria-pressed", side === shown);
    });
  const tabs = names.map((name, side) => html("button", { onclick: () => show(side) }, name));
  show(0);
  return [
    `${names[0]} against ${names[1]}`,
    html("section", { class: "lead" }, comparison.sentences.map((sentence) => html("p", {}, sentence))),
    sweep && sweepCard(sweep, names),
    timelines,
    tableCard("Differences", columns, comparison.differences),
    html("p", { class: "bar", style: "margin-top: 24px" }, tabs),
    panels,
  ];
}

function verificationPage({ verification }) {
  const { tolerance } = verification;
  const numbered = (checks) => checks.map((check, place) => ({ ...check, number: place + 1 }));
  const steps = numbered(verification.steps);
  const colourOf = ({ finding }) => ({ good: "c2", "not checked": "c4" })[finding] ?? "bad";
  const ifChecked = (name) => (check) => (["good", "off"].includes(check.finding) ? (check[name] ?? Infinity) : undefined);
  const power = (value) => value.toExponential(1);
  const columns = [
    { title: "#", value: (check) => check.number, show: String },
    { title: "finding", value: (check) => check.finding, keyed: true },
    { title: "error", value: ifChecked("error"), show: power },
    { title: "largest", value: ifChecked("largest"), show: (value) => value.toPrecision(3) },
    { title: "precision", value: (check) => check.precision },
    { title: "name", value: (check) => check.name, wraps: true },
    { title: "layer", value: (check) => check.layer, wraps: true },
  ];
  const across = { title: "step", values: [1, steps.length], linear: true, show: String };
  const up = { title: "relative error", values: [10 * tolerance, tolerance / 10, ...steps.map((step) => step.error)], show: (tick) => tick.toExponential(0) };
  const draw = (x, y) => {
    const height = ({ finding, error }) => y(["nan", "overflow"].includes(finding) ? y.most : Math.max(error, y.least));
    const allowed = y(Math.max(tolerance, y.least));
    return [
      polyline("dashed", [[x(x.least), allowed], [x(x.most), allowed]]),
      svg("text", { x: x(x.least) + 6, y: allowed - 6 }, "allowed"),
      steps.filter((step) => step.finding !== "not checked").map((step) => dot(colourOf(step), [x(step.number), height(step)], 5, labelOf(step))),
    ];
  };
  const options = { colourOf, searchIn: (check) => check.sources.join("\n") };
  return [
    `Against the reference, on ${verification.device}`,
    html("section", { class: verification.passed ? "lead" : "lead bad" }, html("p", {}, verification.verdict)),
    card("Error at each step", null, plot(across, up, draw, 1200)),
    tableCard("Outputs", columns, numbered(verification.outputs), options),
    tableCard("Steps", columns, steps, options),
  ];
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

const content = JSON.parse(document.getElementById("data").textContent);
const [title, ...sections] = (content.plan ? planPage : content.comparison ? comparisonPage : verificationPage)(content);
document.title = `${title} - fusible`;
const header = html("header", {}, html("h1", {}, title), html("button", { onclick: switchTheme }, "Light or dark"));
fill(document.body, {}, [header, html("main", {}, sections)]);
