// Unpacks the data, shows the chosen request and follows the user. Data only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const data = (id) => JSON.parse(byId(id).textContent);
const about = data("about");
let conversation, charts, selected;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat()) node.append(child);
  return node;
}

// Fills in the fields that each request leaves out because they did not change.
function unpack({ messages, requests: differences }) {
  const requests = [];
  const lanes = new Map();
  differences.forEach((difference, index) => {
    const before = requests.at(-1);
    requests.push({ ...before, ...difference, compacted: Boolean(before) && "epoch" in difference });
    for (const [key, entries] of Object.entries(difference.slots)) {
      if (!lanes.has(key)) lanes.set(key, []);
      lanes.get(key).push({ index, entries });
    }
  });
  return { messages, requests, lanes };
}

function messagesOf(index) {
  const messages = [];
  for (const { keep, runs } of conversation.requests.slice(0, index + 1)) {
    messages.length = keep;
    for (const [first, count] of runs) for (let at = 0; at < count; at++) messages.push(conversation.messages[first + at]);
  }
  return messages;
}

function textView(text) {
  const pieces = text.split(/\n*(<ctx_(?:memory|note)>[^]*?<\/ctx_(?:memory|note)>)\n*/);
  const tone = (piece) => (piece.startsWith("<ctx_memory>") ? "memory" : "note");
  return element("p", "", pieces.map((piece, at) => (at % 2 ? element("span", tone(piece), piece) : piece)));
}

function folded(label, value) {
  return element("details", "", element("summary", "", label), element("pre", "", JSON.stringify(value, null, 2)));
}

function messageView({ role, name, content, tool_calls: calls, tool_call_id: answers, ...rest }) {
  const parts = Array.isArray(content) ? content : [content ?? ""];
  const partView = (part) => {
    const text = part?.text ?? part;
    return typeof text === "string" ? textView(text) : folded(shown(part?.type ?? "part"), part);
  };
  const callView = (call) =>
    call.function ? element("pre", "", `${call.function.name}(${shown(call.function.arguments)})`) : folded("call", call);
  return element(
    "article",
    `message ${role}`,
    element("h3", "", [role, name, answers].filter(Boolean).map(shown).join(" · ")),
    parts.map(partView),
    (calls ?? []).map(callView),
    Object.entries(rest).flatMap(([field, value]) => (value === null ? [] : folded(field, value))),
  );
}

function listView(label, items) {
  if (!items.length) return [];
  const view = element("details", "", element("summary", "", label), element("ul", "list", items));
  view.id = `list-${label.split(" ")[0].toLowerCase()}`;
  view.open = byId(view.id)?.open ?? false;
  return view;
}

function factsView(request, index) {
  const layers = LAYERS.filter((layer) => request.layers[layer]);
  const share = (layer) => {
    const node = element("span", layer);
    node.style.width = `${(100 * request.layers[layer]) / request.budget}%`;
    return node;
  };
  const slots = [...conversation.lanes].flatMap(([key, changes]) =>
    (changes.findLast((change) => change.index <= index)?.entries ?? []).map(([value, status, turn, writer]) =>
      element("li", status, `${key}: `, element("b", "value", shown(value)), ` ${status}, turn ${turn}, by ${writer}`),
    ),
  );
  const gaps = request.gaps.map(([first, last, , reason]) =>
    element("li", "", `${first === last ? `Turn ${first}` : `Turns ${first}–${last}`}: ${reason}`),
  );
  const size = `${request.exact ? "" : "about "}${number(request.tokens)} of ${number(request.budget)} tokens`;
  const epoch = `Epoch ${request.epoch}${request.cause ? `: ${request.cause}` : ""}`;
  return [
    element("p", "", element("b", "", size), ` · ${percent(request.reused, request.tokens)} reused`),
    element("div", "bar", layers.map(share)),
    element("ul", "key", layers.map((at) => element("li", `swatch ${at}`, `${at} ${number(request.layers[at])}`))),
    element("p", "quiet", epoch),
    element("code", "id", request.id),
    listView(`Slots (${slots.length})`, slots),
    listView(`Messages not in full (${number(request.gaps.reduce((sum, gap) => sum + gap[2], 0))})`, gaps),
  ].flat();
}

function select(index) {
  const { requests } = conversation;
  selected = Math.min(Math.max(index, 0), requests.length - 1);
  const request = requests[selected];
  for (const chart of charts) chart.mark("cursor", selected);
  byId("position").textContent = `Request ${number(selected + 1)} of ${number(requests.length)}`;
  byId("previous").disabled = selected === 0;
  byId("next").disabled = selected === requests.length - 1;
  byId("facts").replaceChildren(...factsView(request, selected));

  const views = messagesOf(selected).map(messageView);
  const divider = element("div", "divider", request.compacted ? "rewritten from here" : "new in this request");
  if (selected > 0) views.splice(request.keep, 0, divider);
  if (request.tools.length) views.unshift(folded(`Tools (${request.tools.length})`, request.tools));
  byId("prompt").replaceChildren(element("div", "", views));
  byId("prompt").scrollTop = divider.offsetTop - 8;
}

function drawCharts() {
  const { requests, lanes } = conversation;
  charts = [
    tokensChart(byId("tokens"), requests),
    reuseChart(byId("reuse"), requests),
    slotsChart(byId("lanes"), requests, lanes),
  ];
  const hover = (index) => charts.forEach((chart) => chart.mark("hover", index));
  for (const chart of charts) {
    chart.svg.onpointerdown = (event) => select(chart.indexAt(event));
    chart.svg.onpointermove = (event) => (event.buttons ? select : hover)(chart.indexAt(event));
    chart.svg.onpointerleave = () => hover(null);
  }
}

function openConversation(at, index) {
  conversation = unpack(data(`conversation-${at}`));
  const { requests, lanes } = conversation;
  const total = (field) => requests.reduce((sum, request) => sum + request[field], 0);
  const figures = {
    Requests: number(requests.length),
    "Largest prompt": number(largest(requests.map((request) => request.tokens))),
    "Prefix reused": percent(total("reused"), total("tokens")),
    Compactions: number(total("compacted")),
  };
  const figureView = ([name, value]) => element("div", "", element("dt", "quiet", name), element("dd", "", value));
  byId("figures").replaceChildren(...Object.entries(figures).map(figureView));
  byId("slots-hint").textContent = lanes.size ? "struck out when rejected or withdrawn" : "none in this conversation";
  drawCharts();
  select(index < 0 ? requests.length + index : index);
}

document.title = `${about.title} · ctxmode`;
byId("title").textContent = about.title;
byId("subtitle").textContent = about.subtitle;
byId("legend").append(...LAYERS.map((at) => element("li", `swatch ${at}`, at)), element("li", "", "▼ compaction"));
byId("totals").hidden = !about.table.length;
byId("table").append(
  ...about.table.map((row, at) => element("tr", "", row.map((cell) => element(at ? "td" : "th", "", cell)))),
);
byId("chooser").hidden = about.names.length < 2;
byId("conversation").append(...about.names.map((name) => element("option", "", name)));
byId("conversation").onchange = (event) => openConversation(event.target.selectedIndex, -1);
byId("previous").onclick = () => select(selected - 1);
byId("next").onclick = () => select(selected + 1);
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.altKey && !event.metaKey && event.target.tagName !== "SELECT") select(selected + step);
});
addEventListener("resize", () => {
  drawCharts();
  for (const chart of charts) chart.mark("cursor", selected);
});
openConversation(0, about.selected);
