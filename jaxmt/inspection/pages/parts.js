// A column's button sorts the table of parts by that column: the largest value first, and at the
// next press the smallest. Parts without a value come last.
every("#parts th button").forEach((button, column) => {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const isAscending = column ? header.ariaSort === "descending" : header.ariaSort !== "ascending";
    for (const other of every("#parts th")) other.ariaSort = null;
    header.ariaSort = isAscending ? "ascending" : "descending";
    const key = (row) => {
      const { value } = row.cells[column].dataset;
      return value === undefined ? Number.MAX_VALUE : Number(value) * (isAscending ? 1 : -1);
    };
    const [body] = every("#parts tbody");
    body.append(...[...body.rows].sort((a, b) => key(a) - key(b)));
  });
});

// A head's name leads to its map.
for (const button of every("#parts td button")) {
  button.addEventListener("click", () => {
    choose("head", button.value);
    revealHead();
  });
}
