// What Streamlit's theme does for the same figures in the dashboard.
const axis = { gridcolor: "rgba(128, 138, 155, 0.2)", zeroline: false, automargin: true };
const template = {
  layout: {
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { family: "system-ui, sans-serif", size: 12, color: "#7b8494" },
    xaxis: axis,
    yaxis: axis,
  },
};
// One at a time, so that the page can be read meanwhile.
figures.forEach(({ data, layout }, number) =>
  setTimeout(() =>
    Plotly.newPlot(`figure-${number}`, data, { ...layout, template }, { displayModeBar: false, responsive: true }),
  ),
);
