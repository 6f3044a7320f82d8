// The source of a notebook view: state comes as a trait, and requests go as messages.

import { html } from "./dom.js";
import { mount } from "./view.js";

export default {
  render({ model, el }) {
    const pending = new Map();
    const hear = ({ id, result, error }) => {
      const { resolve, reject } = pending.get(id) ?? {};
      if (!pending.delete(id)) return; // Another view of the same widget asked.
      error ? reject(new Error(error)) : resolve(result);
    };
    const ask = (request) =>
      new Promise((resolve, reject) => {
        const id = Math.random();
        pending.set(id, { resolve, reject });
        model.send({ id, ...request });
      });
    model.on("msg:custom", hear);

    const unmount = mount(el, {
      watch(show) {
        const update = () => show(model.get("picture"));
        model.on("change:picture", update);
        update();
        return () => model.off("change:picture", update);
      },
      unfold: (depth) => ask({ action: "unfold", depth }),
      details: (node) => ask({ action: "details", node }),
      approve: (node, edit) => ask({ action: "approve", node, ...edit }),
      reject: (node, reason) => ask({ action: "reject", node, reason }),
      cancel: () => ask({ action: "cancel" }),
    });
    if (model.get("still")) {
      el.append(html("style", {}, `.${model.get("still")} { display: none !important }`));
    }
    return () => {
      model.off("msg:custom", hear);
      unmount();
    };
  },
};
