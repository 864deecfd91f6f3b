"""A substitute for the one CTK widget that the panel uses. CTK ships only with desktop Slicer."""

from PySide6 import QtCore, QtWidgets

HEADER_HEIGHT_PX = 26


class ctkCollapsibleButton(QtWidgets.QWidget):  # noqa: N801 (CTK's name)
    """A header button that shows and hides the widgets in the layout."""

    contentsCollapsed = QtCore.Signal(bool)  # noqa: N815 (CTK's name)

    def __init__(self):
        super().__init__()
        self.toggle_button = QtWidgets.QPushButton(self)
        self.toggle_button.setStyleSheet("text-align: left; padding-left: 6px")
        self.toggle_button.clicked.connect(lambda: setattr(self, "collapsed", not self.collapsed))
        self._title, self._is_collapsed = "", False
        self.setContentsMargins(0, HEADER_HEIGHT_PX, 0, 0)

    @property
    def text(self):
        return self._title

    @text.setter
    def text(self, title):
        self._title = title
        self.toggle_button.setText(f"{'▸' if self._is_collapsed else '▾'} {title}")

    @property
    def collapsed(self):
        return self._is_collapsed

    @collapsed.setter
    def collapsed(self, is_collapsed):
        self._is_collapsed = is_collapsed
        self.text = self._title
        for index in range(self.layout().count()):
            self.layout().itemAt(index).widget().setVisible(not is_collapsed)
        self.contentsCollapsed.emit(is_collapsed)

    def resizeEvent(self, event):  # noqa: N802 (Qt's name)
        self.toggle_button.setGeometry(QtCore.QRect(0, 0, event.size().width(), HEADER_HEIGHT_PX))
