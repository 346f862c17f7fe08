// The table, and how its values changed.

function tablePanel({ table }) {
  const rows = Object.entries(table);
  if (rows.length) return grid(["Row", "Value at this step"], rows);
  return empty("The table is empty at this step", "It holds the current values that a model saves with update_table.");
}

/** What a step wrote to the table. */
function tableWrite({ wrote }) {
  return Object.keys(wrote).length > 0 && grid(["Row", "Written"], Object.entries(wrote));
}
