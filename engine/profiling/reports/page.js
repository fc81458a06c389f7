"use strict";

const positionsOf = (element) => element.dataset.position.split(" ").filter(Boolean);

// One selection for the graph, the plots and the table. It is kept in the address, as #3,4.
function select(positions) {
  for (const element of document.querySelectorAll("[data-position]")) {
    element.classList.toggle("chosen", positionsOf(element).some((each) => positions.includes(each)));
  }
  const graph = document.getElementById("graph");
  const node = graph.querySelector(".chosen");
  if (node) {
    const { top, left } = node.getBoundingClientRect();
    graph.scrollBy(left - graph.clientWidth / 4, top - graph.clientHeight / 2);
  }
}

function sortBy(header) {
  const descending = header.ariaSort !== "descending";
  for (const each of header.parentElement.cells) each.ariaSort = null;
  header.ariaSort = descending ? "descending" : "ascending";
  const body = document.querySelector("tbody");
  const order = (first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[header.cellIndex]);
    return a.dataset.number - b.dataset.number || a.textContent.localeCompare(b.textContent);
  };
  for (const row of [...body.rows].sort((a, b) => (descending ? order(b, a) : order(a, b)))) {
    body.append(row);
  }
}

document.addEventListener("click", ({ target }) => {
  const header = target.closest("th");
  const marked = target.closest("[data-position]");
  if (header) sortBy(header);
  if (marked) {
    history.replaceState(null, "", `#${positionsOf(marked)}`);
    select(positionsOf(marked));
  }
});
select(location.hash.slice(1).split(","));
