"""Listings of nodes, as sinfo cuts and pads them."""

import pytest

from pulseplan.data.clusters.inventory import nodes_in
from pulseplan.data.clusters.listings import read_listing
from pulseplan.models.errors import InputError, PulseplanWarning

pytestmark = pytest.mark.filterwarnings("error")

# The width of each column as sinfo's options give it.
LAYOUTS = {
    "-O NodeList,StateLong,Gres": "{:<20.20}{:<20.20}{:<20.20}",
    "-o '%20N %10T %20G'": "{:<20.20} {:<10.10} {:<20.20}",
    "-o '%20N %10T %20G '": "{:<20.20} {:<10.10} {:<20.20} ",
    "-o '%.20N %.10T %.20G'": "{:>20.20} {:>10.10} {:>20.20}",
    "-o '%20N|%10T|%20G'": "{:<20.20}|{:<10.10}|{:<20.20}",
}


def sinfo(layout, *rows):
    return "".join(layout.format(*row) + "\n" for row in [("NODELIST", "STATE", "GRES"), *rows])


@pytest.fixture
def gpus(tmp_path):
    def gpus(text):
        (tmp_path / "nodes.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return {node.name: node.gpus for node in nodes_in(read_listing(tmp_path / "nodes.txt"))}

    return gpus


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), "{} {} {}", "{} {:>8} {}"])
def test_cells_that_fit_are_read(gpus, layout):
    rows = [("w[1-2]", "idle", "gpu:l40s:4(S:0-1)"), ("gpu-node07", "mixed", "gpu:1"), ("cpu1", "idle", "(null)")]
    assert gpus(sinfo(layout, *rows)) == {"w1": 4, "w2": 4, "gpu-node07": 1, "cpu1": 0}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "gres",
    [
        "gpu:nvidia_rtx_6000_ada:8",
        "gpu:tesla_v100-sxm:16",
        "gpu:quadro_rtx_8000:4",
        "gpu:a40:2(S:0-11),gpu:t4:2",
        "scratch:no_consume:900,gpu:2",
    ],
)
def test_a_cell_that_lost_gpus_is_refused_with_the_cause(gpus, layout, gres):
    with pytest.raises(InputError, match=r"line 2, column gres.* sinfo .*cut.*-o '%N\|%P\|%T\|%G'"):
        gpus(sinfo(layout, ("w1", "idle", gres)))


def test_a_cut_shows_after_an_editor_trimmed_the_lines(gpus):
    text = sinfo(LAYOUTS["-O NodeList,StateLong,Gres"], ("w1", "idle", "gpu:tesla_v100-sxm:16"))
    with pytest.raises(InputError, match="fills its column"):
        gpus("\n".join(map(str.rstrip, text.splitlines())))


@pytest.mark.parametrize("gres", ["gpu:nvidia_a100_80:8", "gpu:nvidia_l4:8(S:0-1)"])
def test_a_full_cell_that_shows_its_count_is_read(gpus, gres):
    with pytest.warns(PulseplanWarning, match="fills its column"):
        assert gpus(sinfo(LAYOUTS["-O NodeList,StateLong,Gres"], ("w1", "idle", gres))) == {"w1": 8}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_cut_node_name_is_refused_with_the_cause(gpus, layout):
    with pytest.raises(InputError, match=r"line 2: .*cut .*width.*sinfo -N -o"):
        gpus(sinfo(layout, ("accelerator-east-0017", "idle", "gpu:4")))


def test_a_reason_of_several_words_does_not_hide_cells_that_ran_together(gpus):
    rows = [("NODELIST", "GRES", "STATE", "REASON"), ("w1", "gpu:nvidia_rtx_6000_ada:8", "down", "Not responding")]
    with pytest.raises(InputError, match="cut the cell under GRES"):
        gpus("".join(("{:<20.20}" * 4).format(*row) + "\n" for row in rows))


def test_sinfos_own_width_for_names_cuts_nothing(gpus):
    text = "NODELIST        NODES PARTITION STATE \naccelerator-01      1      gpu* idle  \n"
    assert gpus(text) == {"accelerator-01": None}


def test_a_stray_byte_in_a_reason_does_no_harm(gpus):
    assert gpus(b"NodeName=w1 CPUTot=8\n   Gres=gpu:2\n   State=DOWN\n   Reason=L\xfcfter\n") == {"w1": 2}


@pytest.mark.parametrize(
    "text",
    [
        "NodeName=DEFAULT Gres=gpu:2\nNodeName=w1\n",
        "NodeName=w[1-8] Gres=gpu:2\n",
        "# nodes\nNodeName=w1 Sockets=2 Gres=gpu:2 State=UNKNOWN\n",
        "ClusterName=lab\nNodeName=w1 Gres=gpu:2\n",
        "NodeName=w1 Name=gpu Type=l4 File=/dev/nvidia[0-1]\n",
    ],
)
def test_slurms_configuration_is_not_taken_for_a_listing(gpus, text):
    with pytest.raises(InputError, match=r"slurm\.conf.*scontrol show nodes"):
        gpus(text)
