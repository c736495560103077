"""The declared operations, in one class for each subject.

`api.connection` joins the classes. This file imports none of them, so that `tenfour send` loads only its own.
"""
