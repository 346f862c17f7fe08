// Tokens in view along one branch, against the budget and against keeping everything, and the bill beneath them.

const MARGIN = { left: 50, right: 12, top: 7, bottom: 4 };
const TICK_PIXELS = 90; // at least, between the numbers of messages
const SNAP_PIXELS = { mouse: 12, finger: 24 };
const CHART_REST = 3; // between answers, the server rests this many times as long as it took
const LOSSES_LISTED = 20;
const MARK_NAMES = { eviction: "Cut", fold: "Fold", rewind: "Rewind", setup: "New budget" };
const LOSS_CAUSES = {
  cut: "a cut",
  fold: "a fold",
  expired: "the cache had expired",
  setup: "the system text or tools changed",
  model: "the model changed",
  unknown: "the cause is not known",
};

class Chart {
  #plot = h(".plot");
  #legend = h(".legend");
  #keys = h("span.keys");
  #readout = h("span.readout");
  #rescale = h("button", { type: "button", hidden: "", onclick: () => this.#toggleScale() });
  #costPlot = h(".cost-plot");
  #axis = h(".axis");
  #bill = new Bill();
  #whole = false; // whether the scale reaches "everything", which soon dwarfs the budget
  #series = null;
  #depth = 0;
  #wanted = null; // the tip to draw, and the state of its conversation
  #loaded = null;
  #loading = false;
  element = h(
    "section.chart",
    { "aria-label": "Tokens in view, and cost" },
    this.#legend,
    this.#plot,
    this.#costPlot,
    this.#axis,
    this.#bill.element,
  );

  constructor(go) {
    this.go = go;
    put(this.#legend, this.#keys, this.#readout, this.#rescale);
    new ResizeObserver(() => this.#draw()).observe(this.#plot);
  }

  async show(entry, branch, { pulse, leaves }) {
    this.#depth = entry.depth;
    if (this.#wanted?.tip !== branch.id || this.#wanted.pulse !== pulse) {
      this.#wanted = { tip: branch.id, pulse, branches: leaves.length };
    }
    this.#draw();
    if (this.#loading) return;
    this.#loading = true;
    try {
      await this.#catchUp();
    } catch (error) {
      put(this.#keys, h("span.failed", `The chart could not be loaded: ${error.message}`));
    } finally {
      this.#loading = false;
    }
  }

  /** Asks one question at a time, however fast the branch grows. */
  async #catchUp() {
    while (this.#loaded !== this.#wanted) {
      const wanted = this.#wanted;
      const started = performance.now();
      this.#series = await source.ask("chart", { id: wanted.tip });
      const took = performance.now() - started;
      // Drawing measures the page. With the bill yet to come, the tree would grow, and seem scrolled by the reader.
      this.#bill.show(this.#series, wanted.branches);
      this.#draw();
      if (!this.#series.complete) continue;
      if (wanted.branches > 1) this.#bill.addUpBranches(wanted.tip);
      this.#loaded = wanted;
      await new Promise((resolve) => setTimeout(resolve, Math.min(took * CHART_REST, 1000)));
    }
  }

  #toggleScale() {
    this.#whole = !this.#whole;
    this.#draw();
  }

  #draw() {
    if (!this.#series) return;
    this.#costPlot.hidden = this.#series.bill.requests === 0;
    this.#drawTokens();
    if (!this.#costPlot.hidden) this.#drawCost();
    this.#drawAxis();
  }

  /** Round numbers of messages. Other entries take room too, so they are not quite evenly spaced. */
  #drawAxis() {
    const { points } = this.#series;
    const last = points.at(-1);
    const axes = new Axes(this.#axis, last.depth, 1);
    const most = Math.max(2, axes.width / TICK_PIXELS);
    const ticks = roundTicks(last.number, most).filter((tick) => tick > 0);
    const labels = ticks.map((tick) => {
      const point = points.find(({ number }) => number >= tick);
      const x = Math.min(axes.x(point.depth - (point.number - tick)), axes.width - 18);
      return x > MARGIN.left + 20 && svg("text", { x, y: 11 }, count(tick));
    });
    const name = svg("text", { class: "name", x: 0, y: 11 }, "message");
    put(this.#axis, svg("svg", { width: axes.width, height: axes.height, "aria-hidden": "true" }, name, labels));
  }

  #drawTokens() {
    const { points, budget, budgets, marks, read } = this.#series;
    const last = points.at(-1);
    const peak = Math.max(...points.map((point) => point.high));
    const near = Math.max(peak, ...budgets.map((change) => change.tokens ?? 0));
    const dwarfed = last.everything > near * 2;
    let top = Math.max(near, last.everything, 10);
    if (dwarfed && !this.#whole) top = near * 1.6;
    const axes = new Axes(this.#plot, last.depth, top * 1.05);
    const inView = points.flatMap(extremes);
    const everything = points.map((point) => [point.depth, point.everything]);
    const steps = points.map((point) => ({
      ...point,
      words: `Message ${count(point.number)}: ${count(point.high)} in view, of about ${count(point.everything)}`,
    }));
    const dots = marks.map((mark) => ({
      ...mark,
      value: mark.after,
      words: `${MARK_NAMES[mark.kind]}: from ${count(mark.before)} to ${count(mark.after)} in view`,
    }));
    const label = `At most ${count(peak)} tokens in view. Keeping everything would need about ${count(last.everything)}.`;
    this.#fill(this.#plot, axes, { label, steps, dots }, [
      roundTicks(axes.top, 3).map((tick) => axes.rule(tick, compact(tick))),
      svg("polygon", { class: "area", points: axes.line([[points[0].depth, 0], ...inView, [last.depth, 0]]) }),
      svg("polyline", { class: "everything", points: axes.line(everything) }),
      svg("path", { class: "budget", d: budgetPath(axes, budgets, read - 1) }),
      svg("polyline", { class: "in-view", points: axes.line(inView) }),
    ]);
    const key = (name, words, tokens) => h(`span.key.${name}`, words, h("b", compact(tokens)));
    put(
      this.#keys,
      key("in-view", "Most in view", peak),
      budget && key("budget", "Budget", budget),
      key("everything", "Keeping everything", last.everything),
      Object.entries(MARK_NAMES)
        .filter(([kind]) => marks.some((mark) => mark.kind === kind))
        .map(([kind, name]) => h("span.key", { "data-kind": kind }, name)),
    );
    this.#rescale.hidden = !dwarfed;
    this.#rescale.textContent = this.#whole ? "Fit the budget" : "Fit everything";
  }

  #drawCost() {
    const { points, spent, losses, bill } = this.#series;
    const total = spent.at(-1) ?? 0;
    const axes = new Axes(this.#costPlot, points.at(-1).depth, total || 1);
    const steps = spent.map((value, at) => ({ ...points[at], value, words: `${billedAmount(bill, value)} so far` }));
    const dots = losses.map((loss) => ({
      ...loss,
      kind: "loss",
      value: steps.find((step) => step.depth >= loss.depth)?.value ?? total,
      words: `Cache lost: ${lossWords(loss)}`,
    }));
    const line = axes.line(steps.map((step) => [step.depth, step.value]));
    let topLabel = `$${compact(total)}`;
    if (bill.no_prices) topLabel = compact(total);
    this.#fill(this.#costPlot, axes, { label: `${billedAmount(bill, total)} billed along this branch.`, steps, dots }, [
      axes.rule(0, ""),
      total > 0 && axes.rule(total, topLabel),
      svg("polyline", { class: "cost", points: line }),
    ]);
  }

  /** Draws `shapes` and `dots`. The pointer picks a dot if one is near, and otherwise one of `steps`. */
  #fill(plot, axes, { label, steps, dots }, shapes) {
    const hover = svg("path", { class: "hover" });
    const picked = (event) => {
      const box = plot.getBoundingClientRect();
      const across = (one) => Math.abs(axes.x(one.depth) - (event.clientX - box.left));
      const down = (dot) => Math.abs(axes.y(dot.value) - (event.clientY - box.top));
      const reach = event.pointerType === "touch" ? SNAP_PIXELS.finger : SNAP_PIXELS.mouse;
      const near = dots.filter((dot) => across(dot) <= reach);
      // Height only settles it between dots that are almost above one another.
      return leastBy(near, (dot) => across(dot) + down(dot) / 100) ?? leastBy(steps, across);
    };
    // On the plot itself, which outlives each drawing, so that a redraw in the middle of a tap does not lose it.
    plot.onclick = (event) => this.go(picked(event).id);
    plot.onpointermove = (event) => {
      const one = picked(event);
      hover.setAttribute("d", axes.upright(one.depth));
      this.#readout.textContent = one.words;
    };
    plot.onpointerleave = () => {
      hover.removeAttribute("d");
      this.#readout.textContent = "";
    };
    const circle = (dot) =>
      svg("circle", { "data-kind": dot.kind, cx: axes.x(dot.depth), cy: axes.y(dot.value), r: 3.5 });
    const here = svg("path", { class: "here", d: axes.upright(this.#depth) });
    const attributes = { width: axes.width, height: axes.height, role: "img", "aria-label": label };
    put(plot, svg("svg", attributes, shapes, dots.map(circle), here, hover));
  }
}

/** Turns depths and values into places in a plot. */
class Axes {
  constructor(plot, lastDepth, top) {
    this.width = plot.clientWidth;
    this.height = plot.clientHeight;
    this.lastDepth = lastDepth || 1;
    this.top = top;
  }

  x(depth) {
    return MARGIN.left + (depth / this.lastDepth) * (this.width - MARGIN.left - MARGIN.right);
  }

  y(value) {
    return MARGIN.top + (1 - value / this.top) * (this.height - MARGIN.top - MARGIN.bottom);
  }

  line(pairs) {
    return pairs.map(([depth, value]) => `${this.x(depth).toFixed(1)},${this.y(value).toFixed(1)}`).join(" ");
  }

  upright(depth) {
    return `M${this.x(depth)} 0V${this.height}`;
  }

  rule(value, label) {
    return [
      svg("path", { class: "grid", d: `M${this.x(0)} ${this.y(value)}H${this.x(this.lastDepth)}` }),
      svg("text", { x: MARGIN.left - 8, y: this.y(value) + 4 }, label),
    ];
  }
}

/** The branch's total in a line, which opens to say where the cache was lost. */
class Bill {
  #summary = h("summary");
  #body = h(".bill-body");
  #whole = h("span.fact.whole");
  #shown = "";
  #wanted = null; // an entry of the conversation whose total is to be asked for
  #adding = false;
  element = h("details.bill", { hidden: "" }, this.#summary, this.#body);

  show({ bill, spent, losses, causes, complete }, branches) {
    if (branches === 1) put(this.#whole);
    this.element.hidden = complete && bill.requests + bill.unreported === 0 && !this.#whole.hasChildNodes();
    if (!complete) {
      put(this.#summary, "Reading the cuts and the cost…");
      return;
    }
    const [own, ...remarks] = billHeadline(bill, spent.at(-1), causes, branches > 1 ? "this branch" : "the conversation");
    put(this.#summary, own, branches > 1 && this.#whole, remarks);
    const contents = JSON.stringify([bill, causes]);
    if (contents === this.#shown) return;
    this.#shown = contents;
    put(this.#body, billFacts(bill), causes.length > 0 && lossLists(losses, causes));
  }

  /** This reads every entry, so the server gets its whole rest, and the chart does not wait for it. */
  async addUpBranches(id) {
    this.#wanted = id;
    if (this.#adding) return;
    this.#adding = true;
    while (this.#wanted) {
      const started = performance.now();
      const answer = source.ask("whole_bill", { id: this.#wanted });
      this.#wanted = null;
      await answer.then(
        (whole) => this.#showWhole(whole),
        (error) => put(this.#whole, h("span.failed", `The conversation's cost could not be loaded: ${error.message}`)),
      );
      await new Promise((resolve) => setTimeout(resolve, (performance.now() - started) * CHART_REST));
    }
    this.#adding = false;
  }

  /** The conversation's total, in which what branches share counts once. */
  #showWhole({ cost, usage, requests, unreported }) {
    if (requests === unreported) {
      put(this.#whole);
      return;
    }
    const amount = cost === null ? `${compact(usage.input_tokens + usage.output_tokens)} tokens` : inDollars(cost);
    put(this.#whole, "Whole conversation", h("b", amount));
    this.element.hidden = false;
  }
}

function billHeadline(bill, total, causes, scope) {
  if (bill.requests + bill.unreported === 0) return [h("span.fact", `No requests on ${scope}`)];
  if (bill.requests === 0) return [h("span.fact", `Cost of ${scope} unknown: the provider gave no usage`)];
  const name = bill.no_prices ? "Billed for" : "Cost of";
  const words = [h("span.key.cost", `${name} ${scope}`, h("b", billedAmount(bill, total)))];
  if (bill.no_prices) words.push("prices unknown");
  if (bill.estimated) words.push("output estimated");
  if (bill.unreported) words.push(`${plural(bill.unreported, "request")} not counted`);
  const times = causes.reduce((sum, cause) => sum + cause.times, 0);
  if (times) words.push(h("span.key.loss", `Cache lost ${plural(times, "time")}`));
  return words.map((word) => h("span.fact", word));
}

function billFacts({ requests, unreported, usage, no_prices, estimated }) {
  const input = `${count(usage.input_tokens)} tokens in (${count(usage.cached_tokens)} from the cache)`;
  return [
    requests > 0 && h("p", `${plural(requests, "request")} on this branch: ${input}, ${count(usage.output_tokens)} out.`),
    unreported > 0 && h("p", `The provider gave no usage for ${plural(unreported, "request")}.`),
    estimated && h("p", estimated),
    no_prices && h("p", `The chart shows tokens, not money. ${no_prices}`),
  ];
}

function lossLists(losses, causes) {
  const largest = losses.toSorted((a, b) => b.tokens - a.tokens).slice(0, LOSSES_LISTED);
  const causeLine = (cause) => h("li", `${plural(cause.times, "time")}: ${lossWords(cause)}`);
  const lossLine = (loss) =>
    h("li", h("a", { href: link(loss.id) }, `Message ${count(loss.number)}`), `: ${lossWords(loss)}`);
  return [
    h("h4", "Why the cache was lost, judged by what came before each request"),
    h("ul.causes", causes.map(causeLine)),
    h("h4", "The largest losses"),
    h("ul.losses", largest.map(lossLine)),
  ];
}

function lossWords({ why, tokens, dollars }) {
  const words = `${LOSS_CAUSES[why]}; ${count(tokens)} tokens not found`;
  if (dollars === null) return words;
  return `${words}, ${inDollars(dollars)} more`;
}

function billedAmount(bill, amount) {
  if (bill.no_prices) return `${compact(amount)} tokens`;
  return inDollars(amount);
}

function inDollars(amount) {
  const digits = amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** The most and then the least that a point stands for. */
function extremes({ depth, low, high }) {
  if (low === high) return [[depth, high]];
  return [
    [depth, high],
    [depth, low],
  ];
}

/** A stair, with a gap wherever there was no budget. */
function budgetPath(axes, budgets, lastDepth) {
  const stairs = budgets.map(({ depth, tokens }, at) => {
    if (tokens === null) return "";
    const move = budgets[at - 1]?.tokens ? "L" : "M";
    const until = budgets[at + 1]?.depth ?? lastDepth;
    return `${move}${axes.x(depth)} ${axes.y(tokens)}H${axes.x(until)}`;
  });
  return stairs.join("");
}

/** Whole, round numbers from 0 to `top`, with fewer than `most` gaps. */
function roundTicks(top, most) {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(top / most)));
  const gap = unit * [1, 2, 5, 10].find((times) => top / (unit * times) < most);
  return Array.from({ length: Math.floor(top / gap) + 1 }, (_, at) => at * gap);
}

function leastBy(things, measure) {
  return things.toSorted((a, b) => measure(a) - measure(b))[0];
}
