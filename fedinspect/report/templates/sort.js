for (const table of document.querySelectorAll("table.sortable")) {
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    head.addEventListener("click", () => {
      const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const numeric = head.classList.contains("n");
      const collator = new Intl.Collator(undefined, { numeric: true });
      const rows = [...table.tBodies[0].rows].map((row) => {
        const text = row.cells[column].textContent;
        return { row, key: numeric ? parseFloat(text.replaceAll(",", "")) : text };
      });
      rows.sort((a, b) =>
        numeric
          ? isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key)
          : sign * collator.compare(a.key, b.key));
      table.tBodies[0].replaceChildren(...rows.map(({ row }) => row));
    });
  });
}
