// Following new steps as they are written, until the reader scrolls or opens something.

class Following {
  on = false;
  element = h("button.follow", { type: "button" });

  constructor(resume) {
    this.element.addEventListener("click", () => (this.on ? this.set(false) : resume()));
    this.set(false);
  }

  set(on) {
    this.on = on;
    this.element.setAttribute("aria-pressed", on);
    this.element.textContent = on ? "Following" : "Follow new steps";
  }

  /** The page itself only ever scrolls these to the top, so any other scrolling is the reader's. */
  stopWhenReading(detail) {
    const stop = () => this.set(false);
    for (const type of ["pointerdown", "click", "input"]) detail.addEventListener(type, stop);
    for (const scroller of [detail, main]) {
      scroller.onscroll = () => {
        if (scroller.scrollTop > 0) stop();
      };
    }
  }
}

/** The id of the entry where the writer of `branch` now is, which a rewind puts on another branch. */
async function writersEnd(branch, before, after) {
  for (const name of before.namesOf(branch.id)) {
    const head = after.named[name];
    if (head !== branch.id && after.leaves.some((leaf) => leaf.id === head)) return head;
  }
  let end = after.branchThrough({ segment: branch.segment, depth: branch.last }, branch.segment);
  for (const added of after.branches.filter(({ segment }) => !before.bySegment.has(segment))) {
    const first = await after.entryAt(added.segment, added.fork[1] + 1);
    if (first.kind !== "rewind") continue;
    const step = await source.ask("step", { id: first.id });
    if (step.source === end?.id) end = added;
  }
  return end?.id;
}
