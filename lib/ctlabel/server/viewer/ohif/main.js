// Puts ctlabel's panel in place of the stock MONAI Label panel. It runs after OHIF's settings and before OHIF.
import { createPanel } from './panel.js';
import { Viewer } from './viewer.js';
import { Workspace } from './workspace.js';

const STOCK_PANEL = '@ohif/extension-monai-label.panelModule.monailabel';
const UNSAVED = 'You have work that is not submitted. Leave it?';

Object.assign(window.config, {
  investigationalUseDialog: { option: 'never' },
  showWarningMessageForCrossOrigin: false,
});
Object.assign(window.config.dataSources[0].configuration, {
  friendlyName: 'PACS',
  dicomUploadEnabled: false,
  supportsReject: false,
  supportsFuzzyMatching: false,
  bulkDataURI: { enabled: false }, // these addresses point at the PACS itself, past the server
});

window.config.extensions.push({
  id: 'ctlabel',
  preRegistration({ servicesManager, extensionManager }) {
    const workspace = new Workspace(new Viewer(servicesManager.services, extensionManager));
    const panel = createPanel(workspace);
    const mount = (element) => element?.append(panel);
    // A React element written out, since OHIF does not share its React with scripts.
    const component = () => ({ $$typeof: Symbol.for('react.element'), type: 'div', key: null, ref: mount, props: {} });
    Object.assign(extensionManager.getModuleEntry(STOCK_PANEL), {
      component,
      label: 'ctlabel',
      secondaryLabel: 'ctlabel',
    });
    warnBeforeLeaving(workspace);
    window.ctlabel = workspace;
  },
  onModeEnter: () => window.ctlabel.enter(),
  onModeExit: () => window.ctlabel.exit(),
});

function warnBeforeLeaving(workspace) {
  window.addEventListener('beforeunload', (event) => {
    if (workspace.hasUnsavedWork()) event.preventDefault();
  });
  // OHIF's own links change the page without unloading it.
  const pushState = history.pushState.bind(history);
  history.pushState = (...change) => {
    if (!workspace.labels?.isUnsaved() || confirm(UNSAVED)) pushState(...change);
  };
}
