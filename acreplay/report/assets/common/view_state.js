// Converts between the view state and the URL fragment. Each page defines its `STATE_KEYS`.

const viewState = {};

function parseFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const key of STATE_KEYS) viewState[key] = parameters.get(key) ?? "";
}

function buildViewUrl(changes) {
  const state = { ...viewState, ...changes };
  const entries = STATE_KEYS.filter((key) => state[key]).map((key) => [key, state[key]]);
  return `#${new URLSearchParams(entries)}`;
}
