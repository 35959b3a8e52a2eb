// The views of one plan or profile.

const timeOf = (part) => part.measured_us ?? part.predicted_us;
const labelOf = (step) => (step.layer && step.layer !== step.name ? `${step.layer}: ${step.name}` : step.name);
const sourceOfTimes = (plan) => ("measured_us" in plan ? "measured" : plan.is_estimate ? "estimated" : "predicted");

class PlanView {
  constructor(plan, layout) {
    this.plan = plan;
    this.steps = plan.steps.map((step, place) => ({ ...step, place, colour: `c${layout.groups[place]}` }));
    this.rows = layout.rows.map(({ steps, name, layer }) => {
      const all = steps.map((place) => this.steps[place]);
      const total = sum(all.map(timeOf));
      return { ...all[0], name, layer, all, total, each: total / all.length };
    });
    this.hasWork = plan.target !== "tensorrt";
    this.details = html("dl");
    this.listeners = [];
  }

  choose(place) {
    const step = this.steps[place];
    const facts = [
      [`Step ${place + 1}`, labelOf(step)],
      ["Time", `${duration(timeOf(step))}, ${sourceOfTimes(this.plan)}` + (step.bound && `; bound by ${step.bound}`)],
      ["Kernel", step.kernel && `${step.kernel}, in ${step.precision}`],
      ["From", step.sources.join(", ")],
      ["Fused", step.fused.join(", ")],
      ...step.notes.map((note) => ["Note", note]),
    ];
    const lines = facts.filter(([, text]) => text).map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
    this.details.replaceChildren(...lines.flat());
    this.chosen = place;
    for (const listener of this.listeners) listener(place);
  }

  figures() {
    const { plan } = this;
    const figures = [[duration(timeOf(plan)), sourceOfTimes(plan)], [String(plan.steps.length), "steps"]];
    if (this.hasWork) {
      if ("measured_us" in plan) figures.splice(1, 0, [duration(plan.predicted_us), plan.is_estimate ? "estimated" : "predicted"]);
      figures.push(
        [quantity(plan.flops, "FLOP"), "of work"],
        [quantity(plan.parameters), "parameters"],
        [quantity(plan.weight_bytes, "B"), "of weights"],
        [quantity(plan.workspace_bytes, "B"), "of workspace"],
      );
    }
    return html("div", { class: "figures" }, figures.map(([value, name]) => html("div", {}, html("b", {}, value), faint(name))));
  }

  // `span` is the time that the whole width stands for.
  timeline(title = "Timeline", span = timeOf(this.plan)) {
    const share = (us) => (span > 0 ? (100 * us) / span : 0);
    const box = html("div", { class: "scrolls" });
    const ticks = svg("g");
    let start = 0;
    const bars = this.steps.map((step) => {
      const [x, width] = [share(start), share(timeOf(step))];
      start += timeOf(step);
      const place = { x: `${x}%`, width: `${width}%`, y: 1, height: 40 };
      const style = `mark ${step.colour}${width > 0.25 ? " wide" : ""}`;
      const tip = svg("title", {}, `${labelOf(step)}\n${duration(timeOf(step))}`);
      return svg("rect", { class: style, ...place, onclick: () => this.choose(step.place) }, tip);
    });
    const picture = svg("svg", { height: 62, role: "img", "aria-label": title }, bars, ticks);
    let zoom = 1;
    const zoomBy = (factor) => {
      const centre = (box.scrollLeft + box.clientWidth / 2) / zoom;
      zoom = Math.min(Math.max(zoom * factor, 1), 256);
      picture.setAttribute("width", `${100 * zoom}%`);
      const marks = roundTicks(span, 12 * zoom).filter((us) => share(us) < 100 - 4 / zoom);
      const label = (us) => (zoom > 1 ? `${Number(us.toPrecision(6))} µs` : duration(us));
      ticks.replaceChildren(...marks.map((us) => svg("text", { x: `${share(us)}%`, y: 57 }, `| ${label(us)}`)));
      box.scrollLeft = centre * zoom - box.clientWidth / 2;
    };
    zoomBy(1);
    box.append(picture);
    this.listeners.push((place) => {
      picture.querySelector(".chosen")?.classList.remove("chosen");
      bars[place].classList.add("chosen");
    });
    const legend = this.plan.groups.map(
      (group, colour) =>
        group.steps > 0 &&
        key(colour, html("b", {}, percentage(group.time_us / timeOf(this.plan))), ` ${group.name} `, faint(duration(group.time_us))),
    );
    const tools = [["Zoom out", 0.5], ["Zoom in", 2]].map(([name, factor]) => html("button", { onclick: () => zoomBy(factor) }, name));
    return card(title, tools, box, html("div", { class: "legend" }, legend));
  }

  roofline() {
    const rows = this.rows.filter((row) => row.flops > 0 && row.bytes > 0 && row.each > 0);
    const { flops_per_us: peak, bytes_per_us: bandwidth } = this.plan;
    const intensity = (row) => row.flops / row.bytes;
    const rate = (row) => row.flops / row.each;
    const ridge = peak / bandwidth;
    const across = { title: "FLOP for each byte moved", values: [ridge / 4, 4 * ridge, ...rows.map(intensity)], show: quantity };
    const up = { title: "FLOP/s", values: [peak * 1.5, peak / 10, ...rows.map(rate)].map((perUs) => 1e6 * perUs), show: quantity };
    const picture = plot(across, up, (x, y) => {
      const at = (perByte, perUs) => [x(perByte), y(1e6 * perUs)];
      const first = Math.max(x.least, y.least / 1e6 / bandwidth);
      const limits = `${quantity(1e6 * bandwidth, "B/s")}, and ${quantity(1e6 * peak, "FLOP/s")}${this.plan.target === "cpu" ? "" : " in 16 bits"}`;
      const dots = rows.toSorted((a, b) => b.total - a.total).map((row) => {
        const radius = 3.5 + 14 * Math.sqrt(row.total / timeOf(this.plan));
        const tip = `${labelOf(row)}\n${quantity(1e6 * rate(row), "FLOP/s")}`;
        return dot(row.colour, at(intensity(row), rate(row)), radius, tip, { onclick: () => this.choose(row.place) });
      });
      return [
        polyline("dashed", [at(first, first * bandwidth), at(ridge, peak), at(x.most, peak)]),
        svg("text", { x: x(x.most), y: y(1e6 * peak) - 7, "text-anchor": "end" }, limits),
        dots,
      ];
    });
    return card("Roofline", faint(this.plan.is_estimate ? "The limits are estimates" : "Larger dots take more of the time"), picture);
  }

  // A line for each step, with arcs from the steps that it reads. Only what is in sight is drawn.
  graph() {
    const [LINE, GUTTER, SHOWN] = [26, 72, 16];
    const edges = this.steps.flatMap((step) => step.after.map((from) => [from, step.place]));
    const sheet = html("div", { style: `height: ${LINE * this.steps.length}px` });
    const draw = () => {
      const first = Math.floor(box.scrollTop / LINE);
      const steps = this.steps.slice(first, first + SHOWN);
      const y = (place) => (place - first + 0.5) * LINE;
      const arcs = edges.filter(([from, to]) => to >= first && from < first + SHOWN).slice(-400).map(([from, to]) => {
        const x = GUTTER - Math.min(13 * Math.log2(to - from), GUTTER - 4);
        const bends = `Q${x} ${y(from)} ${x} ${y(from) + 12} V${y(to) - 12} Q${x} ${y(to)} ${GUTTER} ${y(to)}`;
        return svg("path", { class: "edge", d: `M${GUTTER} ${y(from)} ${bends}` });
      });
      const nodes = steps.map((step) => {
        const style = { class: step.place === this.chosen ? "node chosen" : "node", style: `top: ${step.place * LINE}px` };
        const chips = step.fused.map((name) => html("span", { class: "chip" }, name));
        return html("div", { ...style, onclick: () => this.choose(step.place) }, step.name, chips, faint(step.layer));
      });
      const dots = steps.map((step) => svg("circle", { class: `mark ${step.colour}`, cx: GUTTER, cy: y(step.place), r: 6 }));
      const frame = { width: GUTTER + 10, height: LINE * steps.length, style: `top: ${first * LINE}px` };
      sheet.replaceChildren(...nodes, svg("svg", frame, arcs, dots));
    };
    const box = html("div", { class: "graph scrolls", tabindex: 0, onscroll: draw }, sheet);
    this.listeners.push((place) => {
      if (Math.abs(place * LINE - box.scrollTop - 6 * LINE) > 6 * LINE) box.scrollTop = (place - 6) * LINE;
      draw();
    });
    draw();
    return card("Fused graph", faint("Each step, and what runs inside it"), box);
  }

  table() {
    const ifPlanned = (value) => (row) => (this.hasWork ? value(row) : undefined);
    const isMeasured = "measured_us" in this.plan;
    const wordsOf = (step) => [step.layer, ...step.sources, ...step.fused].join("\n");
    const columns = [
      { title: "#", value: (row) => row.place + 1, show: String },
      { title: "layer", value: (row) => row.layer, wraps: true },
      { title: "step", value: ifPlanned((row) => row.name), wraps: true },
      { title: "kind", value: (row) => row.kind, keyed: true },
      { title: "precision", value: (row) => row.precision },
      { title: "times", value: (row) => row.all.length, show: String },
      { title: "share", value: (row) => row.total / timeOf(this.plan), show: percentage },
      { title: "measured", value: (row) => (isMeasured ? row.each : undefined), show: duration },
      { title: "predicted", value: ifPlanned((row) => row.predicted_us), show: duration },
      { title: "of limit", value: (row) => (isMeasured && row.limit_us > 0 ? row.limit_us / row.each : undefined), show: percentage },
      { title: "bound", value: (row) => row.bound },
      { title: "work", value: ifPlanned((row) => row.flops), show: (flops) => quantity(flops, "FLOP") },
      { title: "traffic", value: ifPlanned((row) => row.bytes), show: (bytes) => quantity(bytes, "B") },
      { title: "dependent", value: (row) => (row.dependent_steps > 1 ? row.dependent_steps : undefined), show: String },
    ];
    return tableCard("Steps", columns, this.rows, {
      sortBy: isMeasured ? "measured" : "predicted",
      colourOf: (row) => row.colour,
      searchIn: (row) => row.all.map(wordsOf).join("\n"),
      onChoose: (row, query) => {
        this.choose((row.all.find((step) => wordsOf(step).toLowerCase().includes(query)) ?? row).place);
        this.details.scrollIntoView({ block: "nearest" });
      },
    });
  }

  removals() {
    const columns = [
      { title: "node", value: (removal) => removal.source, wraps: true },
      { title: "why it costs nothing", value: (removal) => removal.reason, wraps: true },
    ];
    const removals = this.plan.removed.flatMap(({ reason, sources }) => sources.map((source) => ({ reason, source })));
    const summary = html("summary", {}, `${removals.length} nodes were removed`);
    return removals.length > 0 && html("details", { style: "margin-top: 14px" }, summary, tableCard("Removed", columns, removals));
  }

  // All but the timeline.
  sections() {
    if (this.steps.length === 0) return [this.removals()];
    const pictures = this.hasWork && html("div", { class: "pair" }, this.roofline(), this.graph());
    // Once it is in the page, where the graph can scroll to it.
    queueMicrotask(() => this.choose(this.rows.reduce((a, b) => (b.each > a.each ? b : a)).place));
    return [pictures, html("section", {}, this.details), this.table(), this.removals()];
  }
}
