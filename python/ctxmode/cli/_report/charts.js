// Draws the three charts, which share one axis of requests. A layer is one path, however many requests there are.
"use strict";

const LAYERS = ["system", "slots", "summary", "turns", "notes"];
const MARGIN = { left: 104, right: 76 };

const number = (value) => Math.round(value).toLocaleString("en-US");
const percent = (part, whole) => `${whole ? Math.floor((100 * part) / whole) : 0}%`;
const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function draw(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function roundStep(range, ticks) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(range / ticks, 1)));
  return unit * [1, 2, 5, 10].find((factor) => factor * unit >= range / ticks);
}

class Chart {
  constructor(svg, count, height) {
    svg.replaceChildren();
    svg.setAttribute("height", height);
    Object.assign(this, { svg, count, height, right: svg.clientWidth - MARGIN.right });
  }

  x(index) {
    return MARGIN.left + ((this.right - MARGIN.left) * index) / this.count;
  }

  indexAt(event) {
    const share = (event.clientX - this.svg.getBoundingClientRect().left - MARGIN.left) / (this.right - MARGIN.left);
    return Math.min(Math.max(Math.floor(share * this.count), 0), this.count - 1);
  }

  steps(heights) {
    return heights.map((y, index) => `${index ? "V" : `M${MARGIN.left} `}${y}H${this.x(index + 1)}`).join("");
  }

  area(heights, floor, tone) {
    draw(this.svg, "path", { class: `area ${tone}`, d: `${this.steps(heights)}V${floor}H${MARGIN.left}Z` });
  }

  label(y, text) {
    return draw(this.svg, "text", { x: MARGIN.left - 8, y: y + 4, "text-anchor": "end" }, text);
  }

  rule(y, text) {
    draw(this.svg, "path", { class: "grid", d: `M${MARGIN.left} ${y}H${this.right}` });
    this.label(y, text);
  }

  // Moves the vertical line of this kind to a request, or removes it.
  mark(kind, index) {
    this.svg.querySelector(`.${kind}`)?.remove();
    if (index !== null) draw(this.svg, "path", { class: kind, d: `M${this.x(index + 0.5)} 0V${this.height}` });
  }
}

function tokensChart(svg, requests) {
  const chart = new Chart(svg, requests.length, 250);
  const [ceiling, floor] = [18, 230];
  const peak = largest(requests.map((request) => request.tokens));
  const budget = largest(requests.map((request) => request.budget));
  // A budget far above every prompt would flatten the chart.
  const top = Math.max(budget > 8 * peak ? 1.2 * peak : budget, 1);
  const y = (tokens) => floor - ((floor - ceiling) * tokens) / top;

  for (let tokens = 0; tokens <= top; tokens += roundStep(top, 5)) chart.rule(y(tokens), number(tokens));
  for (let depth = LAYERS.length; depth > 0; depth--) {
    const stacked = (request) => LAYERS.slice(0, depth).reduce((sum, layer) => sum + request.layers[layer], 0);
    chart.area(requests.map(stacked).map(y), floor, LAYERS[depth - 1]);
  }
  let labelled = -Infinity;
  for (const limit of ["budget", "high", "low"]) {
    const heights = requests.map((request) => y(request[limit]));
    const kind = limit === "budget" ? limit : "watermark";
    draw(svg, "path", { class: kind, d: chart.steps(heights.map((height) => (height < ceiling ? -9 : height))) });
    if (heights.at(-1) < Math.max(ceiling, labelled + 12)) continue;
    labelled = heights.at(-1);
    const text = limit === "budget" ? limit : `${limit} mark`;
    draw(svg, "text", { class: limit, x: chart.right + 6, y: labelled + 4 }, text);
  }
  const marks = requests.map((request, index) => (request.compacted ? `M${chart.x(index + 0.5)} 13l-4-8h8z` : ""));
  draw(svg, "path", { class: "compactions", d: marks.join("") });
  const step = roundStep(requests.length, Math.max((chart.right - MARGIN.left) / 60, 1));
  for (let at = step; at <= requests.length; at += step) {
    draw(svg, "text", { x: chart.x(at - 0.5), y: floor + 15, "text-anchor": "middle" }, number(at));
  }
  chart.label(floor + 11, "request");
  chart.height = floor;
  return chart;
}

function reuseChart(svg, requests) {
  const chart = new Chart(svg, requests.length, 64);
  const y = (share) => 58 - 52 * share;
  chart.rule(y(0), "0%");
  chart.rule(y(1), "100%");
  chart.area(requests.map((request) => y(request.reused / Math.max(request.tokens, 1))), y(0), "reused");
  return chart;
}

function slotsChart(svg, requests, lanes) {
  const chart = new Chart(svg, requests.length, 22 * lanes.size);
  [...lanes].forEach(([key, changes], row) => {
    const name = [...key.replace(/^entity\./, "")];
    const label = chart.label(22 * row + 10, name.length > 16 ? `…${name.slice(-15).join("")}` : name.join(""));
    draw(label, "title", {}, key);
    changes.forEach(({ index, entries }, at) => {
      if (!entries.length) return;
      const [value, status] = entries.find(([, status]) => status === "active") ?? entries.at(-1);
      const width = Math.max(chart.x(changes[at + 1]?.index ?? requests.length) - chart.x(index) - 1, 1);
      // A nested svg clips the value to its span.
      const span = draw(svg, "svg", { class: `span ${status}`, x: chart.x(index), y: 22 * row + 1, width, height: 18 });
      draw(span, "title", {}, entries.map(([value, status]) => `${key}: ${shown(value)} (${status})`).join("\n"));
      draw(span, "rect", { width, height: 18, rx: 4 });
      draw(span, "text", { x: 5, y: 13 }, shown(value));
    });
  });
  return chart;
}
