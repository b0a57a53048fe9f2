// Searches the compressed content one chunk at a time, and highlights hits.

const MAX_SEARCH_TERM_COUNT = 30; // The terms that a text contains are the bits of one integer.
const SEARCH_TIME_SLICE_MS = 12;
const GENERATED_ID_PATTERN = /^(agent|model)-\d+$/;
let parsedQuery = { query: "", terms: [] };
let currentSearch;

/** Split the query into lower-case words and quoted phrases. */
function parseQuery() {
  const query = viewState.q;
  if (parsedQuery.query !== query) {
    const terms = [...query.matchAll(/"([^"]+)"(?!\S)|\S+/g)]
      .map(([word, phrase]) => phrase ?? word)
      .slice(0, MAX_SEARCH_TERM_COUNT);
    const sources = terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    parsedQuery = {
      query,
      terms: terms.map((term) => term.toLowerCase()),
      termPatterns: sources.map((source) => new RegExp(source, "iu")),
      anyTermPattern: new RegExp(`(${sources.sort((a, b) => b.length - a.length).join("|")})`, "iu"),
    };
  }
  return parsedQuery;
}

function containsSearchTerm(text) {
  const { terms, anyTermPattern } = parseQuery();
  return Boolean(terms.length && text) && anyTermPattern.test(text);
}

/** Return `text` as strings, with a `mark` element for each occurrence of a search term. */
function highlightText(text) {
  if (!containsSearchTerm(text)) return [text];
  return text
    .split(parseQuery().anyTermPattern)
    .map((part, index) => (index % 2 ? createElement("mark", "", part) : part));
}

/** Return a promise of the rows that contain every term, or of undefined if it is superseded. */
function searchTurns(reportProgress) {
  if (currentSearch?.query !== viewState.q) {
    const search = (currentSearch = { query: viewState.q });
    const isCancelled = () => currentSearch !== search;
    search.result = parseQuery().terms.length
      ? scanContent(parseQuery().termPatterns, isCancelled, reportProgress)
      : Promise.resolve(report.turns);
  }
  return currentSearch.result;
}

async function scanContent(patterns, isCancelled, reportProgress) {
  const masks = { texts: [], turns: [] };
  const chunks = Object.keys(masks).flatMap((name) => listChunks(name).map((chunk) => [name, chunk]));
  let sliceStart = performance.now();
  for (const [index, [name, chunk]] of chunks.entries()) {
    for (const item of await decodeChunk(chunk))
      masks[name].push(computeTermMask(item, patterns, masks.texts));
    if (performance.now() - sliceStart > SEARCH_TIME_SLICE_MS) {
      if (!isCancelled()) reportProgress(index / chunks.length);
      await yieldToEventLoop();
      sliceStart = performance.now();
    }
    if (isCancelled()) return undefined;
  }
  const computeMask = (values) => computeTermMask(values, patterns, []);
  const sessionMasks = new Map(
    report.sessions.map((session) => [session, computeMask([session.id, session.scores])]),
  );
  return report.turns.filter((row) => {
    const metadataMask = computeMask([row.userId, row.agentVersion, ...listTagLabels(row)]);
    const mask = masks.turns[row.index] | sessionMasks.get(row.session) | metadataMask;
    return mask === 2 ** patterns.length - 1;
  });
}

/** Unlike a timer, a message is not throttled in a background tab. */
function yieldToEventLoop() {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

/** Return a bit for each of `patterns` that occurs in `value`. `textMasks` is by text index. */
function computeTermMask(value, patterns, textMasks) {
  let mask = 0;
  if (typeof value === "string") {
    const text = value.startsWith('{"') ? `${value}\n${unescapeJson(value)}` : value;
    for (let bit = 0; bit < patterns.length; bit++) if (patterns[bit].test(text)) mask |= 1 << bit;
  } else if (typeof value === "object" && value !== null) {
    if ("$" in value) return textMasks[value.$];
    if (typeof value.value === "number")
      mask = computeTermMask(value.value.toFixed(2), patterns, textMasks);
    for (const key in value) {
      if (key !== "id" || !GENERATED_ID_PATTERN.test(value.id))
        mask |= computeTermMask(value[key], patterns, textMasks);
    }
  }
  return mask;
}

/** Decode the escapes of quotes, backslashes and whitespace, so a tool's input matches as typed. */
function unescapeJson(text) {
  return text.replace(/\\(["\\nt])/g, (_, code) => ({ n: "\n", t: "\t" })[code] ?? code);
}
