def test_the_demo_refuses_one_version_and_promotes_the_other_twice_over(workspace, monkeypatch):
    for promoted in (2, 4):
        with monkeypatch.context() as patch:
            if promoted == 2:  # the request has a registry of its own, so once is enough
                patch.setattr("privaudit.pipelines.cli.demo._handle_a_request", lambda *_: None)
            ran = workspace.run("demo")
        assert ran.code == 0, ran.text
        assert (ran.text.count("Refused:"), ran.text.count("Promoted:")) == (1, promoted // 2)
        assert (
            int(workspace.client.get_model_version_by_alias("privaudit-demo", "production").version)
            == promoted
        )
        assert workspace.tags("privaudit-demo", promoted - 1)["privaudit.verdict"] == "fail"
    assert ran.text.count("0 trained, 4 reused") == 2
    assert "Case DEMO-1: closed" in ran.text
    assert [one.name for one in workspace.client.search_registered_models()] == ["privaudit-demo"]
    for name in ("forest", "lenet", "erasure"):
        assert str(workspace.folder / f"privaudit-demo/{name}/report.html") in ran.text
