// How names, dates and measurements are put.
export const spoken = (name) => name.replaceAll('_', ' ');
export const listed = (names) => names.map(spoken).join(', ');
export const dated = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });
export const millilitres = (ml) => `${ml.toFixed(ml > 100 ? 0 : 2)} mL`;

/** A revision's state in a word or two. */
export function stateOf({ kind, source, standing }) {
  if (standing === 'set_aside') return 'set aside';
  if (standing === 'second_reading') return 'second reading';
  if (kind === 'absent') return 'none';
  if (kind === 'withdrawn') return kind;
  return `${{ model: 'model', edit: 'corrected', import: 'imported' }[source]}${kind === 'partial' ? ', partial' : ''}`;
}

/** The measurements that every model gives, then whatever else this one reports. */
export function inWords({ label, centre_lps_mm, centre_ijk, voxel, volume_ml, mean_hu, ...rest }) {
  const { long_axis_mm, short_axis_mm, ...others } = rest;
  const further = Object.entries(others)
    .filter(([, value]) => value !== null && value !== false)
    .flatMap(([key, value]) => {
      if (typeof value === 'object') return Object.entries(value).map(([of, p]) => `${of} ${Math.round(100 * p)}%`);
      if (key === 'confidence') return `confidence ${value.toFixed(2)}`;
      return value === true ? spoken(key) : typeof value === 'string' ? value : `${spoken(key)} ${value}`;
    });
  const axes = long_axis_mm ? [`${long_axis_mm} × ${short_axis_mm} mm`] : [];
  return [...axes, millilitres(volume_ml), `${Math.round(mean_hu)} HU`, ...further].join(', ');
}
