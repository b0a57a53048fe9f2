// Keeps the view state in the URL fragment. Controls and results are rendered only from that state.

const FILTER_KEYS = [
  ...["outcome", "tool", "toolOutcome", "model", "evaluator", "score", "user", "version", "tag"],
  ...["minCost", "minDuration", "since", "until"],
  ...["minScore", "maxScore", "scoreLabel"],
];
const STATE_KEYS = ["view", "session", "turn", "call", "q", ...FILTER_KEYS, "sort"];

function readViewState() {
  parseFragment();
  viewState.session ||= report.turnsById.get(viewState.turn)?.session.id ?? "";
}

/** Apply `changes`. `replace` adds no history entry, and `render: false` only updates the URL. */
function updateViewState(changes, { replace = false, render = true } = {}) {
  const url = buildViewUrl(changes);
  if (url !== buildViewUrl({})) history[replace ? "replaceState" : "pushState"](null, "", url);
  readViewState();
  if (render) return renderView();
  updateNavigation();
}
