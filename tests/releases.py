"""Small stand-ins for the public releases, in their documented layouts, and a loopback bucket."""

import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import scipy.io
from nibabel import cifti2


def noise(seed, frames=30, regions=6):
    return np.random.default_rng(seed).normal(size=(frames, regions)).round(4).astype(np.float32)


def reasons(cohort):
    return dict(zip(cohort.listed["scan"], cohort.listed["reason"], strict=True))


def series_of(cohort, scan, atlas=None):
    return cohort.series[atlas or next(iter(cohort.series))][list(cohort.scans["scan"]).index(scan)]


def write_files(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def write_tar(path, files):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if str(path).endswith("gz") else "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def athena_series(series, labels=(2001, 2002, 2101, 2102, 2111, 2112)):
    lines = ["File\tSub-brick\t" + "\t".join(f"Mean_{label}  " for label in labels)]
    lines += [f"x.nii.gz\t{n}[?]\t" + "\t".join(f"{v:.6f}" for v in row) for n, row in enumerate(series)]
    return ("\n".join(lines) + "\n").encode()


def ptseries(series, tr=2.0):
    names = [f"parcel_{number}" for number in range(series.shape[1])]
    parcels = cifti2.ParcelsAxis.from_brain_models(
        [
            (name, cifti2.BrainModelAxis.from_surface([number], len(names), "cortex_left"))
            for number, name in enumerate(names)
        ]
    )
    image = cifti2.Cifti2Image(series, header=(cifti2.SeriesAxis(0, tr, len(series)), parcels))
    image.nifti_header.set_intent("ConnParcelSries")
    return image.to_bytes()


def motion_mask(displacement, tr=2.0):
    entries = np.empty(51, dtype=object)
    for number in range(51):
        kept = displacement <= number / 100
        entries[number] = {
            "FD_threshold": number / 100,
            "epi_TR": tr,
            "frame_removal": (~kept).astype(np.uint8)[:, None],
            "remaining_frame_mean_FD": displacement[kept].mean() if kept.any() else np.nan,
        }
    file = io.BytesIO()
    scipy.io.savemat(file, {"motion_data": entries})
    return file.getvalue()


def abide_sheet(people, site, age_column="AGE_AT_SCAN"):
    """Odd ids have autism."""
    columns = {"SITE_ID": site, "SUB_ID": people, "DX_GROUP": [2 - person % 2 for person in people]}
    return pd.DataFrame(columns | {age_column: 12.5, "SEX": 1})


class Bucket:
    """Serves `files` by key, and lists them a few to a page, as S3 does."""

    def __init__(self, files, page=7):
        self.files, self.requests = files, []
        bucket = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                query = {name: values[0] for name, values in parse_qs(url.query).items()}
                bucket.requests.append(self.path)
                content = bucket.page(query, page) if query else files.get(url.path.lstrip("/"))
                if content is None:
                    self.send_error(404)
                    return
                self.send_response(200)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def page(self, query, size):
        keys = sorted(key for key in self.files if key.startswith(query["prefix"]))
        start = int(query.get("continuation-token", "+/=0").removeprefix("+/="))
        more = start + size < len(keys)
        return (
            '<?xml version="1.0"?><ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<IsTruncated>{str(more).lower()}</IsTruncated>"
            + f"<NextContinuationToken>+/={start + size}</NextContinuationToken>" * more
            + "".join(f"<Contents><Key>{key}</Key></Contents>" for key in keys[start : start + size])
            + "</ListBucketResult>"
        ).encode()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
