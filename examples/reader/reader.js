const $ = (id) => document.getElementById(id);

// Text goes into the page as text, never as markup.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

async function ask(action, body = {}) {
  try {
    const response = await fetch(action, { method: "POST", body: JSON.stringify(body) });
    if (!response.ok) throw new Error(response.statusText);
    $("problem").hidden = true;
    return await response.json();
  } catch (error) {
    $("problem").textContent = `The reader is not answering: ${error.message}`;
    $("problem").hidden = false;
    throw error;
  }
}

async function showFeed() {
  const feed = await ask("/feed");
  const shown = feed.map((article) => article.id);
  const stories = feed.map((article) => {
    const story = element("button", element("small", article.category), element("span", article.title));
    story.onclick = () => change("/click", { shown, clicked: article.id });
    return element("li", story);
  });
  $("feed").replaceChildren(...stories);
}

function showDevice({ budget, clicks, training, version, outcome, traffic }) {
  $("clicks").textContent = clicks;
  $("meter").max = budget.epsilon;
  $("meter").value = budget.spent;
  $("budget").textContent =
    `ε = ${budget.spent.toFixed(2)} of ${budget.epsilon} spent. Rounds joined: ${budget.rounds}.`;
  $("training").checked = training;
  $("outcome").textContent =
    `Model version ${version ?? "not yet fetched"}. Last call: ${outcome.reason || outcome.status}.`;
  const rows = [...Map.groupBy(traffic, (transfer) => transfer.what)].map(([what, transfers]) => {
    const bytes = transfers.reduce((sum, transfer) => sum + transfer.sent, 0);
    const cells = [what, transfers.length, bytes.toLocaleString("en")];
    return element("tr", ...cells.map((cell) => element("td", cell)));
  });
  $("traffic").replaceChildren(...rows);
}

async function change(action, body) {
  const device = await ask(action, body);
  await showFeed();
  showDevice(device);
}

$("forget").onclick = () => change("/forget");
$("training").onchange = (event) => change("/training", { allowed: event.target.checked });
change("/device");
setInterval(async () => {
  showDevice(await ask("/device"));
  if (!$("feed").children.length) showFeed();
}, 1000);
