"""Mistakes on the command line: one line each, before TensorFlow is loaded."""

import pytest

from pointmtl_tf import paths
from pointmtl_tf.data import samples
from tests import tiny


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reproduce s3dis_area5 --lambda_sic=-1", "lambda_sic must be a finite number, at least 0"),
        ("reproduce s3dis_area5 --lambda_sic=nan", "lambda_sic must be a finite number"),
        ("reproduce s3dis_area5 --lamda_sic=0.6", "Did you mean: lambda_sic"),
        ("reproduce s3dis_area5 lambda_sic=0.6", "write flags as --name=value"),
        ("reproduce s3dis_area5 --data_dir=/no/such", "There is no folder /no/such"),
        ("reproduce s3dis_area5 --model=mfnet --lambda_sic=1", "does not apply to mfnet_s"),
        ("reproduce s3dis_area5 --num_neighbors=200", "the smallest level that is searched"),
        ("reproduce s3dis_area5 --level_sizes=a,b", "--level_sizes takes int values"),
        ("reproduce s3dis_area5 --features=colour", "--features takes height, rgb"),
        (
            "reproduce s3dis_area5 --optimizer=sgd",
            "optimizer must be one of adam, adamw, muon, lamb",
        ),
        ("reproduce s3dis_area5 --sampling=whole", "whole sampling does not suit scene data"),
        ("reproduce s3dis_area5 --model=pointnet", "or my_module:MyNetwork; got pointnet"),
        ("reproduce s3dis_area5 --model=no_such:Net", "There is no module 'no_such'"),
        ("reproduce scannet --model=mfnet", "no recipe for mfnet here"),
        ("reproduce s3dis_area5 --sweep=lambda_sic", "Write --sweep as"),
        ("reproduce s3dis_area5 --sweep=lamda:1,2", "--sweep names lamda"),
        ("reproduce s3dis_area5 --sweep=lambda_sic:0,-1", "lambda_sic must be a finite number"),
        ("reproduce s3dis_area5 --sweep=seed:0,1 --seed=2", "or sweep over it, not both"),
        ("reproduce semantic3d --cell_size=0.1", "stored on a grid"),
        ("reproduce s3dis_area5 --features=normals", "needs normals"),
        ("reproduce s3dis_area5 --test_splits=Area_1", "cannot serve to both train and test"),
        ("reproduce s3dis_area5 --test_splits=Area_9", "has no split 'Area_9'"),
        ("reproduce s3dis_area5 --batch_size=6 --accumulate=4", "must be a multiple of"),
        ("reproduce pointmtl_sizes --num_transforms=2", "varies --num_transforms itself"),
        ("reproduce pointmtl_modules --rows=z", "There is no row 'z'"),
        ("reproduce table_1", "takes one of these names"),
        ("train", "--data_dir is required"),
        ("predict --run_dir=/no/such scan.laz", "there is no such folder"),
        ("report /no/such", "There is no folder"),
        ("fit", "There is no command 'fit'"),
    ],
)
def test_one_clear_line(pointmtl, arguments, message):
    usage = any(words in message for words in ("Did you", "these names", "required", "no command"))
    (line,) = pointmtl(*arguments.split(), status=2 if usage else 1).splitlines()
    assert line.startswith("Error: ") and message in line


def test_another_datasets_folder_is_refused(pointmtl):
    data = f"--data_dir={samples.ensure('s3dis')}"
    assert "holds s3dis; this needs scannet" in pointmtl("reproduce", "scannet", data, status=1)


@pytest.mark.parametrize(("flag", "status"), [("--help", 0), ("--lambda_sic=-1", 1)])
def test_help_and_flag_errors_load_no_tensorflow(flag, status):
    script = paths.bundled("experiments") / "s3dis_area5.py"
    output = tiny.finish(tiny.start("-X", "importtime", script, flag), status)
    assert "lambda_sic" in output and "absl.flags" in output and "tensorflow" not in output


def test_help_ends_quietly_when_its_reader_leaves_early():
    process = tiny.start("-u", paths.bundled("experiments") / "s3dis_area5.py", "--help")
    assert process.stdout.readline().startswith("PointMTL Table 1")
    process.stdout.close()
    assert process.wait() == 0


def test_help_groups_the_flags_and_shows_the_chosen_recipes_defaults(pointmtl):
    for flags, rate in (
        ((), "0.001"),
        (("--model=mfnet",), "0.01"),
        (("--recipe", "modern"), "0.01"),
    ):
        printed = pointmtl("reproduce", "s3dis_area5", *flags, "--help")
        assert f"Initial learning rate. (default: {rate})" in printed.partition("\nTraining:\n")[2]
    assert "--strides" in pointmtl("train", "--model=pointnet2", "--help")
    assert "(default: from the data)" in pointmtl("train", "--help")


def test_doctor_reports_the_ops_and_names_what_to_mend(pointmtl, monkeypatch):
    printed = pointmtl("doctor")
    assert "compiled, " in printed and printed.rstrip().endswith("Nothing to mend.")
    monkeypatch.setattr("pointmtl_tf.inference.runtime.gpu_problem", lambda: "Run `make ops`.")
    assert "Error: Run `make ops`." in pointmtl("doctor", status=1)


def test_a_keras_json_that_names_another_backend_is_overridden(tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "jax"}')
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    doctor = tiny.start("-m", "pointmtl_tf.cli", "doctor", KERAS_HOME=str(tmp_path))
    assert "Nothing to mend" in tiny.finish(doctor)
