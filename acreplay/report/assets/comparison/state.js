// Keeps the filters and the selected turn and call in the URL fragment.

const STATE_KEYS = ["q", "verdict", "metric", "turn", "call"];

/** Apply `changes` without rendering. `replace` adds no history entry. */
function writeViewState(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", buildViewUrl(changes));
  parseFragment();
}

/** The report's waterfall calls this when a call is opened or closed. */
const storeSelection = (turn, call) => writeViewState({ turn, call }, { replace: true });
