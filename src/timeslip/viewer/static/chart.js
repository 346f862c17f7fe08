// Tokens in view along one branch, against the budget and against keeping everything.

const MARGIN = { left: 44, right: 12, top: 12, bottom: 8 };

class Chart {
  #plot = h(".plot");
  #legend = h(".legend");
  #readout = h("span.readout");
  #whole = false; // whether the scale reaches "everything", which soon dwarfs the budget
  element = h("section.chart", { "aria-label": "Tokens in view" }, this.#legend, this.#plot);

  constructor(go) {
    this.go = go;
    new ResizeObserver(() => this.#draw()).observe(this.#plot);
  }

  async show(entry, branch) {
    this.depth = entry.depth;
    if (this.tip !== branch.id) {
      const tip = (this.tip = branch.id);
      const series = await source.ask("chart", { id: tip }).catch(() => null);
      if (tip !== this.tip) return;
      [this.series, this.tip] = [series, series && tip];
    }
    this.#draw();
  }

  #draw() {
    if (!this.series) return;
    const { points, budget } = this.series;
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const [peak, last] = [Math.max(...points.map((point) => point.high)), points.at(-1)];
    const near = Math.max(peak, budget ?? 0);
    const top = Math.max(near, this.#whole || last.everything <= near * 2 ? last.everything : near * 1.6, 10) * 1.05;
    const x = (depth) => MARGIN.left + (depth / (last.depth || 1)) * (width - MARGIN.left - MARGIN.right);
    const y = (tokens) => MARGIN.top + (1 - tokens / top) * (height - MARGIN.top - MARGIN.bottom);
    const line = (values) =>
      values.map(([depth, tokens]) => `${x(depth).toFixed(1)},${y(tokens).toFixed(1)}`).join(" ");
    const across = (name, tokens) => svg("path", { class: name, d: `M${x(0)} ${y(tokens)}H${width - MARGIN.right}` });
    const inView = points.flatMap((p) =>
      p.low === p.high
        ? [[p.depth, p.high]]
        : [
            [p.depth, p.high],
            [p.depth, p.low],
          ],
    );
    const nearest = (event) =>
      points.reduce((a, b) => (Math.abs(x(b.depth) - event.offsetX) < Math.abs(x(a.depth) - event.offsetX) ? b : a));
    const hover = svg("path", { class: "hover" });
    const attributes = {
      width,
      height,
      role: "img",
      "aria-label": `At most ${count(peak)} tokens in view. Keeping everything would need about ${count(last.everything)}.`,
      onclick: (event) => this.go(nearest(event).id),
      onpointermove: (event) => {
        const point = nearest(event);
        hover.setAttribute("d", `M${x(point.depth)} 0V${height}`);
        this.#readout.textContent = `${point.kind}: ${count(point.high)} in view, of about ${count(point.everything)}`;
      },
      onpointerleave: () => (hover.removeAttribute("d"), (this.#readout.textContent = "")),
    };
    const tick = 10 ** Math.floor(Math.log10(top / 2));
    const gap = tick * [1, 2, 5, 10].find((times) => top / (tick * times) < 4);
    const ticks = Array.from({ length: Math.floor(top / gap) + 1 }, (_, i) => i * gap);
    const edits = points.filter((point) => MARKED.includes(point.kind) && point.low === point.high);
    put(
      this.#plot,
      svg(
        "svg",
        attributes,
        ticks.map((t) => [across("grid", t), svg("text", { x: MARGIN.left - 8, y: y(t) + 4 }, compact(t))]),
        svg("polygon", { class: "area", points: line([[points[0].depth, 0], ...inView, [last.depth, 0]]) }),
        svg("polyline", {
          class: "everything",
          points: line(points.map((point) => [point.depth, Math.max(point.everything, point.high)])),
        }),
        budget && across("budget", budget),
        svg("polyline", { class: "in-view", points: line(inView) }),
        edits.map((p) => svg("circle", { "data-kind": p.kind, cx: x(p.depth), cy: y(p.high), r: 3.5 })),
        svg("path", { class: "here", d: `M${x(this.depth)} 0V${height}` }),
        hover,
      ),
    );
    const key = (name, label, tokens) => h(`span.key.${name}`, label, h("b", compact(tokens)));
    const rescale = () => ((this.#whole = !this.#whole), this.#draw(), this.#legend.lastChild.focus());
    put(
      this.#legend,
      key("in-view", "Most in view", peak),
      budget && key("budget", "Budget", budget),
      key("everything", "Keeping everything", last.everything),
      this.#readout,
      last.everything > near * 2 &&
        h("button", { type: "button", onclick: rescale }, this.#whole ? "Fit the budget" : "Fit everything"),
    );
  }
}
