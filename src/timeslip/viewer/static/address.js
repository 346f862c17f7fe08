// An address is #/ENTRY/PANEL/QUERY?branch=SEGMENT, where ENTRY is an id, the start of one, or a name.
// The list has no entry. A branch goes by its segment, which stays the same as it grows.

function link(id, panel, query, branch = page?.branch) {
  let address = `#/${encodeURIComponent(id)}`;
  if (panel) address += `/${panel}`;
  if (query) address += `/${encodeURIComponent(query)}`;
  if (id && branch) address += `?branch=${branch.segment}`;
  return address;
}

function readAddress() {
  const [path, options] = location.hash.split("?branch=");
  const [reference, panel, query] = path.split("/").slice(1).map(decodeURIComponent);
  return { reference, panel, query, segment: Number(options) };
}

/** Changes the address without loading anything, and without a new step for Back. */
function correctAddress(address) {
  if (address !== location.hash) history.replaceState(history.state, "", address);
}
