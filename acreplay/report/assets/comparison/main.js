// Starts the comparison page.

async function startComparison() {
  initializeTheme();
  const [[comparison], pairs] = await Promise.all(["comparison", "pairs"].map(loadSequence));
  const { sideNames, changes } = comparison;
  report.turnsById = new Map(pairs.flatMap(listPairTurns).map((turn) => [turn.id, turn]));
  const controls = getElement("pair-filters").children;
  getElement("sides").textContent = `${sideNames.baseline} → ${sideNames.candidate}`;
  renderChanges(comparison);
  for (const { name } of changes.filter(hasPairFilter))
    controls.metric.append(new Option(formatScoreName(name), name));
  const renderLocation = async () => {
    document.body.ariaBusy = true;
    parseFragment();
    for (const control of controls) control.value = viewState[control.name];
    await renderPairs(pairs, sideNames);
    document.body.ariaBusy = false;
  };
  getElement("pair-filters").addEventListener("input", ({ target: { name, value } }) => {
    const continuesSearch = name === "q" && Boolean(viewState.q);
    writeViewState({ [name]: value, turn: "", call: "" }, { replace: continuesSearch });
    renderPairs(pairs, sideNames);
  });
  addEventListener("popstate", renderLocation);
  await renderLocation();
}

startComparison().catch((error) => {
  getElement("sides").textContent = `Can't display this comparison: ${error.message}`;
  throw error;
});
