def test_the_demo_refuses_one_version_and_promotes_its_fix_twice_over(workspace, monkeypatch):
    for promoted in (2, 4):
        with monkeypatch.context() as patch:
            if promoted == 2:  # the request has a registry of its own, so once is enough
                patch.setattr("privaudit.pipelines.cli.demo._handle_a_request", lambda *_: None)
            ran = workspace.run("demo")
        assert ran.code == 0, ran.text
        assert (ran.text.count("Refused:"), ran.text.count("Promoted:")) == (1, promoted // 2)
        served = workspace.client.get_model_version_by_alias("privaudit-demo", "production")
        assert (int(served.version), served.tags["privaudit.method"]) == (promoted, "fix")
        assert workspace.tags("privaudit-demo", promoted - 1)["privaudit.verdict"] == "fail"
    assert ran.text.count("references: 0 trained") == 2
    assert "Case DEMO-1: closed" in ran.text
    assert [one.name for one in workspace.client.search_registered_models()] == ["privaudit-demo"]
    for name in ("audit", "fix", "erasure"):
        assert str(workspace.folder / f"privaudit-demo/{name}/report.html") in ran.text
