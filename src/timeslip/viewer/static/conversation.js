// One conversation's shape. A place in it is a segment and a depth; entries are loaded a page at a time.

class Conversation {
  #pages = new Map();

  constructor(shape) {
    Object.assign(this, shape);
    this.bySegment = new Map(shape.branches.map((branch) => [branch.segment, branch]));
    const forks = new Set(shape.branches.map((branch) => String(branch.fork)));
    this.leaves = shape.branches.filter((branch) => !forks.has(String([branch.segment, branch.last])));
    this.size = 0;
    this.runs = shape.runs.map(([segment, depth, length, lane, opens, closes]) => {
      this.size += length;
      return { segment, depth, length, lane, opens, closes, row: this.size - length };
    });
  }

  /** The segment whose branch keeps the first lane. */
  get trunk() {
    return this.runs.at(-1).segment;
  }

  holds(entry) {
    return this.rowOf(entry) >= 0;
  }

  leafAfter(leaf) {
    return this.leaves[(this.leaves.indexOf(leaf) + 1) % this.leaves.length];
  }

  placeOf(row) {
    const run = this.runAt(row);
    return { segment: run.segment, depth: run.depth + row - run.row };
  }

  runAt(row) {
    return this.runs.findLast((run) => run.row <= row);
  }

  rowOf({ segment, depth }) {
    const run = this.runs.find((r) => r.segment === segment && r.depth <= depth && depth < r.depth + r.length);
    return run ? run.row + depth - run.depth : -1;
  }

  /** The segment that the branch ending in `tip` is in at this depth. */
  segmentAt(tip, depth) {
    while (tip.fork && depth <= tip.fork[1]) tip = this.bySegment.get(tip.fork[0]);
    return tip.segment;
  }

  /** The branch to follow from an entry: this segment's, if it goes through it, or else the newest that does. */
  branchThrough(entry, segment) {
    const holds = (tip) => tip && entry.depth <= tip.last && this.segmentAt(tip, entry.depth) === entry.segment;
    const kept = this.bySegment.get(segment);
    if (this.leaves.includes(kept) && holds(kept)) return kept;
    return this.leaves.toSorted((a, b) => b.time - a.time).find(holds);
  }

  async entryAt(segment, depth) {
    const first = depth - (depth % PAGE);
    const key = `${segment}:${first}`;
    if (!this.#pages.has(key)) {
      const page = source.ask("rows", { segment, depth: first });
      page.catch(() => this.#pages.delete(key));
      this.#pages.set(key, page);
    }
    return (await this.#pages.get(key)).find((entry) => entry.depth === depth);
  }

  entryInRow(row) {
    const { segment, depth } = this.placeOf(row);
    return this.entryAt(segment, depth);
  }

  entryOn(branch, depth) {
    return this.entryAt(this.segmentAt(branch, depth), depth);
  }

  namesOf(id) {
    return Object.keys(this.named).filter((name) => this.named[name] === id);
  }
}

/** The conversation that holds an entry. Without a `trunk`, the newest branch keeps the first lane. */
async function loadConversation(id, trunk = 0) {
  return new Conversation(await source.ask("shape", { id, trunk }));
}
