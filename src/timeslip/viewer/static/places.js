// Where the reader was on each page that they left, so that Back and Forward find it, with all that they had opened.

const PLACES_KEPT = 20;

class Places {
  #kept = new Map();
  #visit = null; // names the entry of the browser's history that is shown

  /** Call it when the address has changed, with what the page still shows. */
  turn(left) {
    this.#kept.delete(this.#visit);
    if (left) this.#kept.set(this.#visit, left);
    if (this.#kept.size > PLACES_KEPT) this.#kept.delete(this.#kept.keys().next().value);
    this.#visit = history.state?.visit ?? Math.random();
    history.replaceState({ ...history.state, visit: this.#visit }, "");
  }

  /** What was kept for this visit, once. */
  take() {
    const place = this.#kept.get(this.#visit);
    this.#kept.delete(this.#visit);
    return place;
  }
}
