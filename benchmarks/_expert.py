"""The script that an expert would write: a backbone as its model card runs it, and a cross-validated head.

`python -m benchmarks._expert dinov2|siglip2 LIST.csv` reads the columns path, label and split, and prints the test
accuracy.
"""

import sys

import numpy as np

MODELS = {"dinov2": "facebook/dinov2-small", "siglip2": "google/siglip2-base-patch16-224"}
BATCH = 8


def vectors(script, paths, bfloat16=False):
    """DINOv2's class token or SigLIP's pooled output, and the mean patch token."""
    import torch
    from huggingface_hub import snapshot_download
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel, SiglipVisionModel

    files = ["config.json", "preprocessor_config.json", "model.safetensors"]
    try:
        # So that no time on the network counts against the script.
        folder = snapshot_download(MODELS[script], allow_patterns=files, local_files_only=True)
        processor = AutoImageProcessor.from_pretrained(folder)
    except OSError:
        folder = snapshot_download(MODELS[script], allow_patterns=files)
        processor = AutoImageProcessor.from_pretrained(folder)
    model, parts = (AutoModel if script == "dinov2" else SiglipVisionModel).from_pretrained(folder).eval(), []
    for start in range(0, len(paths), BATCH):
        pictures = [Image.open(path).convert("RGB") for path in paths[start : start + BATCH]]
        with torch.inference_mode(), torch.autocast("cpu", enabled=bfloat16):
            output = model(**processor(images=pictures, return_tensors="pt"))
        patches = output.last_hidden_state[:, 1:] if script == "dinov2" else output.last_hidden_state
        parts.append(torch.cat([output.pooler_output.float(), patches.float().mean(dim=1)], dim=1).numpy())
    return np.concatenate(parts)


def fitted_head(features, labels):
    import warnings

    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    head = LogisticRegressionCV(Cs=np.logspace(-3, 1, 9), cv=5, scoring="neg_log_loss", max_iter=1000)
    # On two threads, NumPy's and SciPy's pools get in each other's way, and a large fit takes several times as long.
    with warnings.catch_warnings(action="ignore", category=FutureWarning), threadpool_limits(1):
        return make_pipeline(StandardScaler(), head).fit(features, labels)


if __name__ == "__main__":
    import pandas as pd

    table = pd.read_csv(sys.argv[2])
    features, train = vectors(sys.argv[1], table["path"].tolist()), (table["split"] == "train").to_numpy()
    predicted = fitted_head(features[train], table["label"][train]).predict(features[~train])
    print(np.mean(predicted == table["label"][~train]))
