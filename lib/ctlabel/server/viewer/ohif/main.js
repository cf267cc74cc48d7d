// Puts ctlabel's panel in place of the stock MONAI Label panel. It runs after OHIF's settings and before OHIF.
import { createPanel } from './panel.js';
import { followPointer } from './pointer.js';
import { followKeys } from './tools.js';
import { Viewer } from './viewer.js';
import { Workspace } from './workspace.js';

const STOCK_PANEL = '@ohif/extension-monai-label.panelModule.monailabel';
const LAYOUT = '@ohif/extension-default.layoutTemplateModule.viewerLayout';

Object.assign(window.config, {
  investigationalUseDialog: { option: 'never' },
  showWarningMessageForCrossOrigin: false,
});
Object.assign(window.config.dataSources[0].configuration, {
  friendlyName: 'PACS',
  enableStudyLazyLoad: true, // it then asks for the list of series, from which the server leaves out old labels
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
    // The list of series starts folded away, which leaves its room to the images.
    const layout = extensionManager.getModuleEntry(LAYOUT);
    const stock = layout.component;
    layout.component = (props) =>
      stock(location.pathname.endsWith('/monai-label') ? { ...props, leftPanelClosed: true } : props);
    followPointer(workspace);
    followKeys(workspace);
    warnBeforeLeaving(workspace);
    window.ctlabel = workspace;
  },
  onModeEnter: () => window.ctlabel.enter(),
  onModeExit: () => window.ctlabel.exit(),
});

function warnBeforeLeaving(workspace) {
  window.addEventListener('beforeunload', (event) => {
    if (!workspace.leaving && workspace.labels?.isUnsaved()) event.preventDefault();
  });
  // OHIF's own links, and the browser's Back and Forward, change the page without unloading it.
  const pushState = history.pushState.bind(history);
  history.pushState = (...change) => workspace.mayLeave() && pushState(...change);
  let place = 0;
  let isReturning = false;
  workspace.addEventListener('change', () => workspace.busy && (place = history.state?.idx ?? 0));
  window.addEventListener(
    'popstate',
    (event) => {
      if (!isReturning && workspace.mayLeave()) return;
      event.stopImmediatePropagation();
      isReturning = !isReturning;
      if (isReturning) history.go(place - (event.state?.idx ?? 0) || 1);
    },
    true,
  );
}
