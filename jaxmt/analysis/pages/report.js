for (const map of data.maps) {
  const box = add(byId("maps"), "div", "", "scroll");
  add(box, "h3", map.name + (map.shift ? " (reads)" : ""));
  heatMap(box, map, map, map.shift);
}
