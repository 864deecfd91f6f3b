import pytest

from retina_vessels.config import load_config
from retina_vessels.errors import ConfigError
from retina_vessels.models.registry import get_config_path

BASE = f"extends: {get_config_path('lea_unet_fast')}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_extends_base(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text(
        BASE + "training: {learning_rate: 1e-3}", encoding, newline="\r\n"
    )
    training = load_config(tmp_path / "a.yaml").training
    assert (training.learning_rate, training.patch_size) == (0.001, 128)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BASE + "training: {stepz: 5}", "training.stepz"),
        (BASE + "training: {learning_rate: -1}", "training.learning_rate"),
        (BASE + "training: {rate: 0.1}", "training.rate is now learning_rate. CHANGELOG"),
        (BASE + "training: {finish: {crop: 64}}", "training.finish.crop is now patch_size"),
        (BASE + "default_style: wide", "expected a default_style in"),
        ("extends: a.yaml", "extends itself"),
        ("extends: nowhere.yaml", "cannot be read"),
        ("- a list", "key: value"),
    ],
)
def test_invalid_config_names_the_cause(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        load_config(tmp_path / "a.yaml")
