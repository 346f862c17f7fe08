// Where answers come from: the server, or the data inside an exported page. Both have `ask(question, arguments)`.

const PAGE = 50;

// The token is kept for this origin, so that every tab has it, and leaves the address, so that a copied link does not.
// A cookie would be sent to every other port of this host too.
function takeTokenFromAddress() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname + location.hash);
}

/** Takes a token, or the printed address that holds one. */
function keepToken(pasted) {
  const [, options] = pasted.split(/^https?:[^?]*/);
  localStorage.setItem("token", new URLSearchParams(options).get("token") ?? pasted);
}

/** Whether an error is of the kind that a restart of the server causes. */
const isPassing = (error) => error.unanswered || error.status === 401;

function unanswered() {
  const error = new Error("The viewer's server does not answer. Is `timeslip ui` still running?");
  throw Object.assign(error, { unanswered: true });
}

const server = {
  live: true,
  async ask(question, given = {}) {
    const token = localStorage.getItem("token");
    const headers = token ? { "x-timeslip-token": token } : {};
    const response = await fetch(`api/${question}?${new URLSearchParams(given)}`, { headers }).catch(unanswered);
    if (response.ok) return response.json().catch(unanswered);
    const body = await response.json().catch(() => ({ error: { message: `The server failed: ${response.status}` } }));
    throw Object.assign(new Error(body.error.message), { status: response.status });
  },
};

function embedded(data) {
  function unpacked(packed) {
    if ("one" in packed) return data.pool[packed.one];
    const list = [];
    for (let link = data.pool[packed.last]; link; link = data.pool[link[0]]) list.push(data.pool[link[1]]);
    return list.reverse();
  }
  const allUnpacked = (values) => Object.fromEntries(Object.entries(values).map(([k, v]) => [k, unpacked(v)]));
  const entries = Object.values(data.steps).map((step) => step.entry);
  function stepAt(id) {
    if (Object.hasOwn(data.steps, id)) return data.steps[id];
    if (Object.hasOwn(data.shape.named, id)) return data.steps[data.shape.named[id]];
    const matching = entries.filter((entry) => entry.id.startsWith(id));
    if (matching.length !== 1) throw new Error(`This file has no one entry or name that matches ${id}.`);
    return data.steps[matching[0].id];
  }
  /** The steps up to this one, newest first. */
  function timeline(id) {
    const steps = [];
    for (let at = id; at; at = steps.at(-1).entry.parent) steps.push(stepAt(at));
    return steps;
  }
  const questions = {
    store: () => data.store,
    shape: () => data.shape,
    rows: ({ segment, depth }) =>
      entries.filter((e) => e.segment === segment && e.depth >= depth && e.depth < depth + PAGE),
    chart: ({ id }) => allUnpacked(data.charts[id]),
    whole_bill: () => data.whole_bill,
    text: ({ id }) => data.messages[id].text,
    step({ id }) {
      const step = stepAt(id);
      return { entry: step.entry, ...allUnpacked(step.packed) };
    },
    request({ id }) {
      const found = stepAt(id).request;
      return { ...found, request: allUnpacked(found.request) };
    },
    messages({ id, first, last }) {
      const found = [];
      for (let at = stepAt(id).entry; at.parent && at.number >= first; at = stepAt(at.parent).entry) {
        if (at.number <= last && at.number > stepAt(at.parent).entry.number) found.unshift(data.messages[at.id]);
      }
      return found.slice(0, PAGE);
    },
    taken_by: ({ id, number }) =>
      timeline(id).find((step) => unpacked(step.packed.left).numbers.includes(number))?.entry ?? null,
    history: ({ id, row }) =>
      timeline(id)
        .filter((step) => Object.hasOwn(unpacked(step.packed.wrote), row))
        .map((step) => ({ entry: step.entry, wrote: unpacked(step.packed.wrote)[row] }))
        .reverse(),
    compare({ a, b }) {
      if (!Object.hasOwn(data.compared, a + b)) throw new Error("An exported page compares only its newest branches.");
      return data.compared[a + b];
    },
  };
  return { live: false, head: data.head, ask: async (question, given) => questions[question](given) };
}

const exported = JSON.parse(document.getElementById("data").textContent);
const source = exported ? embedded(exported) : server;
if (source.live) takeTokenFromAddress();
