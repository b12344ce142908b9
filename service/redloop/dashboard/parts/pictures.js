// Pictures of any shape: thumbnails, and an original beside its example, zoomed together.

import { apiUrl } from "../core/api.js";
import { h } from "../core/dom.js";

const ZOOMS = [1, 2, 4, 8, 16];
const TILE_SIDE = 240;
const LARGEST_BLOCKY = 128;

let [zoom, focus] = [1, [0.5, 0.5]];

export const thumbnail = (datasetId, position, shape) =>
  tilePicture(apiUrl(`/datasets/${datasetId}/images/${position}/thumbnail`, { side: TILE_SIDE }), shape);

/** A small image shows its pixels, and a photo is drawn smoothly. */
const tilePicture = (src, shape = []) =>
  h("img.pixels", { class: Math.max(...shape) > LARGEST_BLOCKY && "smooth", loading: "lazy", alt: "", src });

const hasBoxes = (campaign) => campaign.target_type === "boxes";

/** With the observation in it, a picture's address changes when the picture does, so the browser may keep it. */
const pictureUrl = (campaign, image, kind, side) =>
  apiUrl(`/campaigns/${campaign.id}/images/${image.position}/pictures/${kind}`, {
    observation: kind === "original" ? null : image.best_observation,
    side,
    drawn: side === undefined && hasBoxes(campaign) ? true : null,
  });

export const hasEntry = (image) => image.best_observation !== null;

export const campaignThumbnail = (campaign, image, kind) =>
  tilePicture(pictureUrl(campaign, image, hasEntry(image) ? kind : "original", TILE_SIDE), image.shape);

const viewStyle = () => ({ "--zoom": zoom, "--focus": focus.map((share) => `${100 * share}%`).join(" ") });

/** Straight to the element, since a pointer moves far more often than a page is drawn. */
function show(within) {
  const viewer = within.closest(".viewer");
  for (const pair of Object.entries(viewStyle())) viewer.style.setProperty(...pair);
  viewer.querySelector("select").value = zoom;
}

function follow({ currentTarget: frame, clientX, clientY }) {
  const { left, top, width, height } = frame.getBoundingClientRect();
  focus = [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(Math.max(share, 0), 1));
  show(frame);
}

function zoomIn(event) {
  zoom = ZOOMS[(ZOOMS.indexOf(zoom) + 1) % ZOOMS.length];
  follow(event);
}

function chooseZoom({ target }) {
  zoom = Number(target.value);
  show(target);
}

/** `views` are { kind, title, caption }. All show the same part of the image. */
export function viewer(campaign, image, views) {
  const [, height, width] = image.shape;
  const picture = ({ kind, title, caption }) =>
    h(
      "figure.picture",
      kind === "original" || hasEntry(image)
        ? h(
            "div.frame",
            { onclick: zoomIn, onpointermove: follow },
            h("img", { alt: title, draggable: "false", src: pictureUrl(campaign, image, kind) }),
          )
        : h("div.frame.missing", "No example"),
      h("figcaption", h("strong", title), h("span.muted", caption)),
    );
  const choices = ZOOMS.map((each) => h("option", { value: each }, `Zoom ${each}×`));
  return h(
    "section.viewer",
    { style: { ...viewStyle(), "--ratio": Math.min(Math.max(width / height, 0.5), 3) } },
    h("div.pictures", { class: width > 2 * height ? "panorama" : hasBoxes(campaign) && "boxed" }, views.map(picture)),
    h(
      "div.filters",
      h("select", { "aria-label": "Zoom", value: String(zoom), onchange: chooseZoom }, choices),
      h("small.muted", "Click a picture to zoom in, and move over it to look around."),
    ),
  );
}
