// Keeping up with the server. While it is away, or wants another token, the page stays as it is and keeps asking.

const POLL_MILLISECONDS = 1500;

class Connection {
  #status = document.getElementById("status");
  #notice = document.getElementById("notice");
  #lost = false;

  async watch() {
    if (!source.live) {
      this.#status.textContent = "exported";
      return;
    }
    const wantsToken = this.#notice.querySelector("form") && !localStorage.getItem("token");
    if (!document.hidden && !wantsToken) await this.#check();
    setTimeout(() => this.watch(), POLL_MILLISECONDS);
  }

  async #check() {
    try {
      if (this.#lost) await this.#regain();
      await page?.refresh();
      if (!this.#lost) this.#say(page ? "live" : "");
    } catch (error) {
      if (error.status >= 500) this.lose(error);
      else showError(error);
    }
  }

  async #regain() {
    await source.ask("store");
    this.#lost = false;
    put(this.#notice);
    if (behind) await route();
    else await page?.recover?.();
  }

  lose(error) {
    this.#lost = true;
    this.#say("offline");
    if (error.status !== 401) put(this.#notice, h("p", error.message));
    else if (!this.#notice.querySelector("form")) put(this.#notice, this.#tokenForm());
  }

  #say(state) {
    this.#status.textContent = this.#status.className = state;
  }

  #tokenForm() {
    const attributes = { type: "password", "aria-label": "Access token", autocomplete: "off", required: true };
    const input = h("input", { ...attributes, pattern: "[ -~]+" });
    const verdict = h("p.failed", { "aria-live": "polite" });
    const submit = async (event) => {
      event.preventDefault();
      keepToken(input.value.trim());
      await this.#check();
      verdict.textContent = "That was not it.";
    };
    return empty(
      "This viewer needs its access token",
      "Each start of timeslip ui prints an address with a token. Paste it here, or open it in another tab.",
      h("form.search", { onsubmit: submit }, input, h("button.primary", "Open")),
      verdict,
    );
  }
}
