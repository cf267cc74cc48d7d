// Building the panel's elements. Children that are strings become text nodes, so no name is ever read as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (text, onclick, className = '') =>
  element('button', { type: 'button', onclick, className }, text);
export const row = (...children) => element('div', { className: 'line' }, ...children);
export const section = (title, ...children) => element('section', {}, element('h3', {}, title), ...children);
export const labelled = (text, control) => element('label', { className: 'line' }, element('span', {}, text), control);

export const swatch = (colour) => element('i', { style: `background: rgb(${colour.map(Number)})` });

/** A text with the key that does the same. The key is left out of what a screen reader calls the control. */
export const keyed = (text, key) => element('span', {}, text, element('kbd', { ariaHidden: 'true' }, key));

/** Refills `parent` only when `content` has changed, so that a menu that is open stays open. */
export function refill(parent, content, children) {
  const key = JSON.stringify(content);
  if (parent.filledWith !== key) parent.replaceChildren(...children().filter(Boolean));
  parent.filledWith = key;
}

/** A menu of the server's models or strategies, with the options of the chosen one and a button that uses it. */
export function chooser(name, buttonText, use) {
  const menu = element('select', { ariaLabel: name });
  const fields = element('div');
  const options = element('details', {}, element('summary', {}, 'Options'), fields);
  const values = () =>
    Object.fromEntries([...fields.querySelectorAll('[name]')].map((field) => [field.name, field.value]));
  const go = button(buttonText, () => use(menu.value, values()));
  let tasks = {};

  function showOptions() {
    const { config = {}, help = {}, description = '' } = tasks[menu.value] ?? {};
    menu.title = description;
    options.hidden = !Object.keys(config).length;
    refill(fields, [menu.value, config], () =>
      Object.entries(config).map(([option, value]) =>
        Object.assign(labelled(option, field(option, value)), { title: help[option] ?? '' }),
      ),
    );
  }
  menu.onchange = () => {
    sessionStorage[`ctlabel ${name}`] = menu.value;
    showOptions();
  };

  return {
    element: element('div', {}, row(menu, go), options),
    update(current, enabled) {
      tasks = current;
      const remembered = sessionStorage[`ctlabel ${name}`];
      refill(menu, Object.keys(tasks), () =>
        Object.keys(tasks).map((task) => element('option', { selected: task === remembered }, task)),
      );
      go.disabled = !enabled || !menu.value;
      showOptions();
    },
  };
}

function field(name, value) {
  if (Array.isArray(value)) return element('select', { name }, ...value.map((choice) => element('option', {}, choice)));
  return element('input', { name, value, type: typeof value === 'number' ? 'number' : 'text' });
}
