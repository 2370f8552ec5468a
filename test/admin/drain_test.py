"""btl-verbs-drain's options, on a host with two adapters and no job."""

import unittest

from admin_support import CommandCase


class Options(CommandCase):
    name = "drain"

    def listing(self, *prefix: str) -> list[list[str]]:
        out = self.run_command("--dir", self.folder, prefix=prefix).stdout
        return [line.split() for line in out.splitlines()[1:]]

    def test_a_port_may_be_written_in_any_way(self) -> None:
        guid = self.listing()[0][1]
        grouped = ":".join(guid[at:at + 4] for at in range(0, 16, 4))
        for word in "softib0", " SOFTIB0:1 ", guid, f"0x{guid.upper()}:1", f"{grouped}:1":
            self.run_command("--dir", self.folder, word)
            self.assertEqual([len(row) for row in self.listing()], [4, 3])
            self.run_command("--dir", self.folder, "--undo", "softib0:1")
            self.assertEqual([len(row) for row in self.listing()], [3, 3])

    def test_a_port_that_jobs_leave_out_is_still_up(self) -> None:
        (self.folder / ".openmpi").mkdir()
        (self.folder / ".openmpi/mca-params.conf").write_text("btl_verbs_if_include = softib0\n")
        for setting in f"HOME={self.folder}", "OMPI_MCA_btl_verbs_if_include=softib0":
            self.assertEqual([row[2] for row in self.listing("env", setting)], ["up", "up"])

    def test_the_last_port_is_refused(self) -> None:
        self.run_command("--dir", self.folder, "softib0")
        self.assertIn("--force", self.run_command("--dir", self.folder, "softib1", status=2).stderr)
        self.assertEqual([len(row) for row in self.listing()], [4, 3])

    def test_usage(self) -> None:
        self.assert_documented()
        self.assert_misuse("this host has softib0:1, softib1:1", "mlx5_0:1")
        self.assert_misuse("name a port", "--undo")


if __name__ == "__main__":
    unittest.main()
