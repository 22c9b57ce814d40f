/** Opens the SDK's client, and joins the parts of the page to it. */

import { byId, ignoreRepeatedInput, say } from "./elements.js";
import { Client } from "./fednews-web/index.js";
import { FrontPage } from "./front-page.js";
import { PrivacyPanel } from "./privacy-panel.js";
import { watchSections } from "./sections.js";
import settings from "./settings.js";
import { StoryView } from "./story-view.js";

const CANNOT_START = "This page cannot choose your news in this browser. Please try a newer one.";

async function main() {
  byId("today").textContent = new Date().toLocaleDateString("en-GB", { dateStyle: "full" });
  ignoreRepeatedInput(byId("feed"));
  ignoreRepeatedInput(byId("story"));

  const { server, token, helper, sections, uploadSeconds } = settings;
  const client = await Client.open({ server, token, policy: { helper } });
  const storyView = new StoryView(client, () => frontPage.refresh());
  const frontPage = new FrontPage(client, (article, stored) => storyView.open(article, stored));
  new PrivacyPanel(client).refresh();
  watchSections(sections, (section) => frontPage.showSection(section));

  // All calls to the server follow this timer. None is made because of a click.
  client.start({ every: uploadSeconds, report: (outcome) => frontPage.noteOutcome(outcome) });
}

main().catch((error) => {
  console.error(error);
  say("placeholder", "");
  say("problem", CANNOT_START);
});
