/** The privacy panel. It shows only what it has read back from the reader's store. */

import { byId, element, say } from "./elements.js";
import { counted, size } from "./wording.js";

const MESSAGES = {
  notice: "Checks for news",
  files: "Requests for news",
  enrolment: "Signing up, with no name",
  training: "Updates for training",
  trending: "Updates for trends",
};
const TRAINING_ON =
  "On. This page sends scrambled updates, which are read only as a noisy total of many readers.";
const TRAINING_OFF = "Off. No updates are sent, and your news is still personal.";
const NOT_SAVED = "Your browser could not save that choice, so nothing has changed.";
const NOT_ERASED = "Your browser could not erase your reading. Clear this site’s data to do so.";
const NO_STORAGE = "Your browser lets this page store nothing, so your news is not personal.";
const NO_BREAK_SPACE = "\u00a0";
const ERASED = "Erased, in all your tabs.";

/** What is remembered, what has been sent, and the reader's controls. */
export class PrivacyPanel {
  #client;
  #refreshes = 0;

  constructor(client) {
    this.#client = client;
    client.onChange(() => this.refresh());
    byId("training").addEventListener("click", () => this.#switchTraining());
    byId("erase").addEventListener("click", () => this.#erase());
  }

  /** Reads the store, and shows it. */
  async refresh() {
    const client = this.#client;
    const refresh = ++this.#refreshes;
    try {
      const [clicks, isTraining, budget, traffic, version] = await Promise.all([
        client.clicks(),
        client.training(),
        client.budget(),
        client.traffic(),
        client.modelVersion(),
      ]);
      if (refresh !== this.#refreshes) return; // a later one has begun
      showClicks(clicks);
      showTraining(isTraining);
      showBudget(budget);
      showTraffic(traffic);
      say("version", version === undefined ? "" : `The model is at version ${version}.`);
    } catch (error) {
      complain(NO_STORAGE, error);
    }
  }

  /** The switch does not move here. It moves when the stored choice has changed. */
  async #switchTraining() {
    say("privacy-problem", "");
    try {
      await this.#client.setTraining(byId("training").ariaChecked !== "true");
    } catch (error) {
      complain(NOT_SAVED, error);
    }
  }

  async #erase() {
    say("privacy-problem", "");
    try {
      await this.#client.forget();
      await this.refresh();
      say("erased", ERASED);
    } catch (error) {
      complain(NOT_ERASED, error);
    }
  }
}

function complain(sentence, error) {
  console.warn(error);
  say("privacy-problem", sentence);
}

function showClicks(clicks) {
  say("clicks", clicks.length ? counted(clicks.length, "story", "stories") : "No stories");
  if (clicks.length) say("erased", "");
}

function showTraining(isTraining) {
  byId("training").ariaChecked = String(isTraining);
  say("training-state", isTraining ? TRAINING_ON : TRAINING_OFF);
}

function showBudget({ share, spent, epsilon, rounds, windows }) {
  byId("meter").value = share;
  // Rounded up, so that the panel never shows less than was spent.
  say("share", `${Math.ceil(100 * share)}% used`);
  const turns = `${counted(rounds, "round")} of training and ${windows} of trends`;
  const inNumbers = `ε = ${spent.toFixed(2)} of ${epsilon}`.replaceAll(" ", NO_BREAK_SPACE);
  say("spending", `So far: ${turns} (${inNumbers}).`);
}

function showTraffic(totals) {
  const rows = Object.entries(MESSAGES).map(([kind, name]) => {
    const { messages = 0, sent = 0 } = totals.find((total) => total.kind === kind) ?? {};
    return element(
      "tr",
      {},
      element("th", { scope: "row" }, name),
      element("td", {}, messages.toLocaleString("en")),
      element("td", {}, sent ? size(sent) : "–"),
    );
  });
  byId("traffic").replaceChildren(...rows);
}
