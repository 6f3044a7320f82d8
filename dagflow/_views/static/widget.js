// The source of a notebook view: state comes as a trait, and requests go as messages.

import { html } from "./dom.js";
import { mount } from "./view.js";

const PATIENCE = 1000; // Milliseconds.
const GONE = "The kernel of this view is gone. Run its cell again.";
const NO_ANSWER =
  "Waiting for the kernel. If another cell is running, this goes on when that one ends. " +
  "If the kernel was restarted, run this view's cell again.";

export default {
  render({ model, el }) {
    const pending = new Map();
    const hear = ({ id, result, error }) => {
      const { resolve, reject } = pending.get(id) ?? {};
      if (!pending.delete(id)) return; // Another view of the same widget asked.
      error ? reject(new Error(error)) : resolve(result);
    };
    let notify;
    const ask = (request) => {
      const timer = setTimeout(() => notify(NO_ANSWER), PATIENCE);
      return new Promise((resolve, reject) => {
        const id = Math.random();
        pending.set(id, { resolve, reject });
        try {
          model.send({ id, ...request });
        } catch {
          pending.delete(id);
          reject(new Error(GONE));
        }
      }).finally(() => {
        clearTimeout(timer);
        if (!pending.size) notify("");
      });
    };
    model.on("msg:custom", hear);

    const unmount = mount(el, {
      watch(show, tell) {
        notify = tell;
        const update = () => show(model.get("picture"));
        model.on("change:picture", update);
        update();
        return () => model.off("change:picture", update);
      },
      unfold: (depth) => ask({ action: "unfold", depth }),
      details: (node) => ask({ action: "details", node }),
      approve: (node, edit) => ask({ action: "approve", node, ...edit }),
      reject: (node, reason) => ask({ action: "reject", node, reason }),
      steer: (text, team) => ask({ action: "steer", text, team }),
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
