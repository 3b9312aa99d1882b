import "./curves.js";
import { setUrlParameter } from "./dom.js";

document.getElementById("statistic").addEventListener("change", ({ target }) => {
  setUrlParameter("figure", target.value);
  location.reload();
});
