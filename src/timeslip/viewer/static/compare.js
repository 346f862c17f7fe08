// Two branches side by side. The address names an entry that the other branch ended at, so that it is found again
// after it has grown.

const MOST_FILES = 200;

async function comparePanel({ entry }, { conversation, branch, query }) {
  const others = conversation.leaves.filter((leaf) => leaf.segment !== branch.segment);
  others.sort((a, b) => b.time - a.time);
  if (!query && !others.length) {
    const help = "Rewind, or branch from any step, and the two will show here side by side.";
    return empty("There is only one branch", help);
  }
  if (!query) {
    const address = location.hash;
    const other = await likeliestOther(conversation, branch, others);
    if (location.hash === address) location.replace(link(entry.id, "compare", other.id));
    return [];
  }
  const chosen = await branchThatEndedAt(conversation, query);
  const picker = others.length > 0 && branchPicker(entry, conversation, others, chosen);
  if (!chosen) {
    return [picker, empty("The other branch is not here", `This conversation has no ${query}. It may have been deleted.`)];
  }
  if (chosen.segment === branch.segment) {
    return [picker, empty("This is the branch that you chose to compare with", "Choose another, or go back.")];
  }
  return [picker, await source.ask("compare", { a: branch.id, b: chosen.id }).then(compared, failure)];
}

/** The original of a re-run, or else the newest. */
async function likeliestOther(conversation, branch, others) {
  const newest = others[0];
  const found = await source.ask("compare", { a: branch.id, b: newest.id }).catch(() => null); // it is asked again
  if (!found?.a.original) return newest;
  const original = conversation.branchThrough(found.a.original, found.a.original.segment);
  return others.find((other) => other === original) ?? newest;
}

async function branchThatEndedAt(conversation, id) {
  const unchanged = conversation.leaves.find((leaf) => leaf.id === id);
  if (unchanged) return unchanged;
  try {
    const { entry } = await source.ask("step", { id });
    return conversation.branchThrough(entry, entry.segment); // a branch that grows stays in its segment
  } catch (error) {
    if (source.live && error.status !== 404) throw error;
    return undefined;
  }
}

function branchPicker(entry, conversation, others, chosen) {
  const options = others.map((other) => {
    const name = conversation.namesOf(other.id)[0] ?? short(other.id);
    const label = `${name} · ${plural(other.number, "message")} · ${when(other.time)}`;
    return h("option", { value: other.id, selected: other === chosen }, label);
  });
  const prompt = !others.includes(chosen) && h("option", { selected: true, disabled: true }, "Choose a branch");
  function choose(event) {
    location.hash = link(entry.id, "compare", event.target.value);
  }
  return h("label.search", "Compare this branch with", h("select", { onchange: choose }, prompt, options));
}

function compared(found) {
  const { a, b, fork } = found;
  const bothSides = (selector, make) =>
    h(selector, h("", sideName("This branch", a), make(a)), h("", sideName("The other", b), make(b)));
  return [
    fork && parting(fork),
    b.retaken && h("p", "This branch is a re-run of ", entryLink(b.retaken), ", a run of the other."),
    a.retaken && h("p", "The other is a re-run of ", entryLink(a.retaken), ", a run of this branch."),
    differences("Setting", found.setup, "none") || h("p.quiet", "They end with the same model, prompt and budget."),
    h("h3", "Final answers"),
    bothSides(".sides.answers", finalAnswer),
    a.edits.length + b.edits.length > 0 && [h("h3", "Folds, rewind notes and pins"), bothSides(".sides.edits", editsOf)],
    differences("Table row", found.table, "not set"),
    changedFiles(found),
    h("h3.verdict", verdictOn(a, b)),
    matchingMessages(found),
    (a.differs_at || b.differs_at) && bothSides(".beside.always", fromFirstDifference),
  ];
}

function verdictOn(a, b) {
  if (a.differs_at && b.differs_at) return "From the first difference";
  if (a.differs_at) return "No difference, until the other ends and this branch goes on";
  if (b.differs_at) return "No difference, until this branch ends and the other goes on";
  return "No difference in calls, results or answers";
}

function entryLink({ id }) {
  return h("a", { href: link(id) }, short(id));
}

function parting(fork) {
  return h("p.quiet", "They part at ", entryLink(fork), `, with ${plural(fork.number, "message")} in common.`);
}

function sideName(name, tip) {
  return h("h4", `${name}, `, entryLink(tip), ` · ${count(tip.tokens)} tokens in view`);
}

function differences(heading, pairs, missing) {
  const rows = Object.entries(pairs).map(([name, values]) => [name, ...values.map((value) => value || missing)]);
  return rows.length > 0 && h(".differences", grid([heading, "This branch", "The other"], rows));
}

function finalAnswer({ answer }) {
  if (answer) return card(answer);
  return h("p.quiet", "It does not end with an answer of its own.");
}

function editsOf({ edits, more_edits }) {
  if (!edits.length) return h("p.quiet", "None since they parted.");
  return [
    edits.map((edit) => h("p", kind(edit.kind), " ", h("a", { href: link(edit.id) }, readable(edit.summary)))),
    more_edits && h("p.quiet", "timeslip diff shows the rest."),
  ];
}

/** The messages after the fork in which they still agree. */
function matchingMessages({ a, fork }) {
  const first = (fork?.number ?? 0) + 1;
  const last = (a.differs_at ?? a.number + 1) - 1;
  if (last < first) return null;
  const summary = `The same calls, results and answers in ${span(first, last)}`;
  return lazily("details.archived", summary, () => messagesOf(a.id, first, last));
}

function fromFirstDifference({ id, differs_at, number }) {
  if (differs_at) return messagesOf(id, differs_at, number);
  return h("p.quiet", "No further messages.");
}

function changedFiles({ files, patch, cut, trouble }) {
  if (trouble) return h("p.failed", trouble);
  if (!files) return null;
  if (!files.length) return h("p.quiet", "Their files are the same.");
  const rows = files.slice(0, MOST_FILES).map((file) => [file.path, file.change]);
  return [
    h("h3", "Files, from this branch to the other"),
    grid(["File", "Change"], rows),
    patchLines(patch),
    (cut || files.length > MOST_FILES) && h("p.quiet", "timeslip diff --patch shows the rest."),
  ];
}

function patchLines(patch) {
  if (patch === undefined) return h("p.quiet", "Their lines are not in this page. Export with --patch to include them.");
  const lines = patch.split("\n").map((line) => h("span", { "data-sign": line[0] }, `${line}\n`));
  return h("article.card.patch", h("pre", lines));
}
