// Renders one turn: its metadata, prompt, waterfall, answer and scores.

async function renderTurnCard(row, isSelected) {
  const turn = await loadTurn(row);
  const entries = [...iterateSpans(turn)];
  for (const agent of [turn, ...entries.map(({ span }) => span)]) removeRepeatedPrompt(agent);
  const selectedEntry = isSelected ? findSelectedEntry(entries) : undefined;
  const identifiers = {
    "Turn id": turn.id,
    "Trace id": turn.traceId,
    Agent: turn.name,
    User: turn.userId,
    Version: turn.agentVersion,
    Tags: listTagLabels(row).join(", "),
  };
  const properties = renderProperties(identifiers, ["Turn id", "Trace id"]);
  const hasHit = properties.querySelector("mark");
  const isCallMissing = isSelected && viewState.call && !selectedEntry;
  return createElement(
    "article",
    `card turn ${isSelected ? "selected-turn" : ""}`,
    renderTurnHeader(turn),
    isCallMissing && createElement("p", "turn-note", "The linked call is not in this turn."),
    renderField("Prompt", turn.prompt),
    renderInstructions("System prompt", turn.systemPrompt),
    await renderWaterfall(turn, entries, selectedEntry),
    ...(turn.unattributed ?? []).map(renderUnattributedUsage),
    renderField("Answer", turn.answer),
    renderScoreList(turn.scores),
    renderDisclosure("identifiers", ["Ids and metadata"], () => properties, hasHit),
  );
}

/** The first model call of `agent` repeats its prompt, which is displayed already. */
function removeRepeatedPrompt(agent) {
  const prompts = agent.calls?.[0]?.prompts;
  if (prompts && prompts[0] === agent.prompt) prompts.shift();
}

/** Return the linked call, or else the first call with a search hit or that the tool filters select. */
function findSelectedEntry(entries) {
  const { call, tool, toolOutcome } = viewState;
  if (call) return entries.find(({ span }) => span.id === call);
  const isFilteredTool = ({ kind, span }) => kind === "tool" && matchesToolFilters(span);
  return (
    entries.find(({ span }) => hasSpanSearchHit(span)) ??
    (tool || toolOutcome ? entries.find(isFilteredTool) : undefined)
  );
}

function renderTurnLink(text, turnId) {
  const link = createElement("a", "", text);
  link.href = buildViewUrl({ turn: turnId, call: "" });
  return link;
}

function renderTurnHeader(turn) {
  const figures = [
    formatExactTime(turn.startedAt),
    formatDuration(turn.end),
    formatTokens(turn),
    formatTotalCost([turn]) + (turn.isCostEstimate && "cost" in turn ? " (estimate)" : ""),
  ];
  const answeringRow = report.turnsById.get(turn.answeredWith);
  const notes = [
    turn.isOrphan && "not a user's turn",
    turn.origin && `started by ${turn.origin}`,
    turn.errorStatus && `API status ${turn.errorStatus}`,
    turn.retryCount && `${turn.retryCount} API retries`,
    turn.missingEventCount && `${formatCount(turn.missingEventCount, "event")} missing`,
    turn.answeredWith && "answered together with another prompt",
  ];
  return createElement(
    "header",
    "turn-header",
    createElement("h3", "", renderTurnLink(`Turn ${turn.number}`, turn.id)),
    renderInlineText(turn.outcome, turn.outcome),
    ...figures.filter(Boolean).map((text) => createElement("span", "muted", text)),
    ...notes.filter(Boolean).map((text) => renderInlineText(text, "turn-note")),
    answeringRow && renderTurnLink(`see turn ${answeringRow.number}`, answeringRow.id),
  );
}

function renderUnattributedUsage(entry) {
  const usage = `, without a visible call: ${formatTokens(entry)} ${formatCost(entry.cost)}`;
  return createElement("p", "muted", renderInlineText(entry.name), usage);
}
